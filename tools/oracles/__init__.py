"""Verification of ubercrunch's output with third-party parsers and reasoners."""
