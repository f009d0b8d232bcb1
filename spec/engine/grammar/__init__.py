"""Grammars and JSON schemas. They are translated to llguidance's Lark, and llguidance follows them."""
