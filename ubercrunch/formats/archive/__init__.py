"""The `.ucz` archive: a whole document, entropy-coded. docs/archive.md specifies it."""
