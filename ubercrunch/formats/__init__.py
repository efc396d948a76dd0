"""Files in, documents out, and back again."""
