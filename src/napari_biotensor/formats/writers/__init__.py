"""OME-Zarr and OME-TIFF writers."""
