"""Per-viewer logic: layer states, camera, coordinates and 3-D level selection."""
