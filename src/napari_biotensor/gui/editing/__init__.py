"""The "Edit labels" command."""
