"""The Numba inner loops of the search: free functions over the flat arrays of a `SearchStore`."""
