"""The document, its expansion, the two measures and equality. Nothing here reads or writes files."""
