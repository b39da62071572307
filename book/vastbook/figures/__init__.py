"""The plotly figures that only the book draws: data in, a `View` out."""
