"""EXOR (Yoo and Fisher): stores proofs as AND trees in a Cobweb hierarchy, and reuses them."""
