"""OME metadata parsing and serialization, and units."""
