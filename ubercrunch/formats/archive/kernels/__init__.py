"""The compiled part of the archive coder. Each kernel both writes and reads, so the two cannot diverge."""
