"""Concept hierarchies: Cobweb and Labyrinth, their training samples, and prediction."""
