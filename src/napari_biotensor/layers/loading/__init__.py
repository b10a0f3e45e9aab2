"""Conversion of a tensor to layer data."""
