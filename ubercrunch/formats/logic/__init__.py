"""Formats made of nested terms: Prolog, Datalog and the S-expression family."""
