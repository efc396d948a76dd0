"""Rows, tables and records: triple files, Soufflé facts, CSV, TSV, ARFF, JSON and data frames."""
