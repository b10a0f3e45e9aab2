"""TIFF and the formats that are based on it."""
