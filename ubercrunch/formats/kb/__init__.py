"""Statement files (`.kb`), as grammar/kb.lark defines them."""
