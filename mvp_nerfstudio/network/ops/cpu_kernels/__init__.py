"""The network's Numba kernels."""
