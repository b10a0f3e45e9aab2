"""Per-viewer state and workflows."""
