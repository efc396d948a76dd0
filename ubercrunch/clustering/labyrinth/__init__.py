"""Labyrinth: concept formation over composites, with one Cobweb tree for each nesting depth."""
