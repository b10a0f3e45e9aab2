"""Conversion of a layer to an upload, annotations or an extract."""
