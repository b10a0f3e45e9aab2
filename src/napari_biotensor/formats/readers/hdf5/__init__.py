"""HDF5 and Imaris."""
