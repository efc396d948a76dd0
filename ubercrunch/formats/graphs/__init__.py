"""Graphs as statements. Each format converts to and from `Graph`, and one encoding does the rest."""
