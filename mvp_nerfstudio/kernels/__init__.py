"""Numba kernels for the CPU. Each is held by a test to the plain torch formula that it names."""
