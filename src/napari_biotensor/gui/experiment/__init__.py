"""The controls for plates, mosaics and running acquisitions."""
