"""Worker processes, for calls that can crash or hang."""
