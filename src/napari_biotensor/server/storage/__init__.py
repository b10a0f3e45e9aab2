"""Persistent uploads and annotations."""
