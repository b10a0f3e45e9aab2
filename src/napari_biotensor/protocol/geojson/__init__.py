"""Annotations in GeoJSON, as QuPath writes and reads it."""
