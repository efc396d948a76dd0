"""Training datasets for hierarchies, built from an ontology's records, entities and instances."""
