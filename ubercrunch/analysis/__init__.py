"""Analyses of data and ontologies: names, savings, schemas, anomalies, analogies and discretization."""
