"""Kernels, compressed inputs and seed batches that make `method` fast. No loss or network is defined here."""
