"""The GPU rasteriser's Triton kernels."""
