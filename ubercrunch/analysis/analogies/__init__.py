"""Analogies: structure mappings within one knowledge base or between two."""
