"""The explorer: one web page, and the drawings that it shares with notebooks."""
