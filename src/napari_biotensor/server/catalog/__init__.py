"""The SQL catalog and query validation."""
