"""What only the book needs: its experiment plans, claims, benchmark, and the figures and tables of its pages."""

from vastbook.pages.parameters import Parameters, read_parameters

__all__ = ["Parameters", "read_parameters"]
