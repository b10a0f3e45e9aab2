"""The bundled Flight server: settings, process lifecycle and service composition."""
