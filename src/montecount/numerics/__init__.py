"""Arrays, log-space arithmetic, resampling, random numbers and SIMD, for Python and for kernels."""
