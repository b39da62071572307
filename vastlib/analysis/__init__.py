"""Intervals and comparisons of runs."""
