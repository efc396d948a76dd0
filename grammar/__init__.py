"""The Lark grammars: the one definition of each text syntax."""
