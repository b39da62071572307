"""Data in, plotly figures out. A `View` holds them with their controls."""
