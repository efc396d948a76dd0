"""The library: knowledge bases, ontologies and the functions between them."""
