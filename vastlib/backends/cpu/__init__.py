"""One CPU core: distinct sparse rows, fused layers and k-means, in numba."""
