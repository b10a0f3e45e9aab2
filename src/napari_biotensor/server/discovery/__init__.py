"""Directory scanning and header indexing."""
