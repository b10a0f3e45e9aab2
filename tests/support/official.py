"""The official biopb client, for compatibility tests."""

from contextlib import closing

from biopb.tensor import TensorFlightClient


def create_official_client(url, token=None, cache_bytes=0, **options):
    """Return a context manager that yields an official client, by default without a cache."""
    return closing(TensorFlightClient(url, token=token, cache_bytes=cache_bytes, **options))
