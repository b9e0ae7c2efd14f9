"""Compiling and caching Numba kernels."""
