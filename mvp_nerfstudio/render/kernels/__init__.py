"""The CPU rasteriser's Numba kernels."""
