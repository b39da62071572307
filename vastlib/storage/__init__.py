"""Runs, the store and their file formats. Nothing here trains."""
