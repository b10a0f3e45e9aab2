"""Chunk fetching, caching and prefetching."""
