"""The dock and its controls."""
