"""Catalog listing, search and source management."""
