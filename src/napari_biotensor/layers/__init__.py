"""Conversion between tensors and napari layers. No Qt."""
