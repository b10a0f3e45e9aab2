"""Lazy indexing and the dask adapter."""
