"""The network's Triton kernels."""
