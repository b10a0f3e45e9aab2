"""The tensor server client. It imports neither Qt nor napari."""
