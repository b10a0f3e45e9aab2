"""RPC handlers, authentication and TLS."""
