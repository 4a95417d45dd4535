"""What all kernels share: a vector type, launching, matrix products and the cache."""
