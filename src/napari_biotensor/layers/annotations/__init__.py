"""Annotation sets as Shapes and Points layers."""
