"""Numba kernels of robust regression. They import Numba, so callers import them on first use."""
