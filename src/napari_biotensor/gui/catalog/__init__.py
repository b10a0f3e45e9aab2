"""The catalog's tree model, view and details panel."""
