"""The wire formats of chunks."""
