"""Runs of the search: whole or in partitions, on threads or on Dask. `local` is the usual entry point."""
