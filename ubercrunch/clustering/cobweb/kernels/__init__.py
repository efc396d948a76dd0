"""Numba kernels that update and query the arrays of a `CategoryTree`."""
