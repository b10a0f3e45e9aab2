"""Array geometry, dtypes, pyramids and downsampling. No I/O."""
