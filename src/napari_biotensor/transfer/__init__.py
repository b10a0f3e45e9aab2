"""Export, file upload and offline copies."""
