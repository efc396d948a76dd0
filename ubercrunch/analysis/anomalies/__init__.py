"""Anomalies: violations of the regularities that the concepts of an ontology imply."""
