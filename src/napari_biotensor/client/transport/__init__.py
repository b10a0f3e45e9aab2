"""Flight channels, credentials and TLS trust."""
