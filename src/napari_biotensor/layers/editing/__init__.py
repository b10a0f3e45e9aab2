"""Correcting a stored label set through a paintable layer."""
