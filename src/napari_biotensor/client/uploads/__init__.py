"""Upload validation and chunk transfer."""
