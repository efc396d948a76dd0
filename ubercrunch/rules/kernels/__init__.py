"""Numba kernels of rule mining and selection."""
