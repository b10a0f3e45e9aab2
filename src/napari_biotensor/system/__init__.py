"""Directories, atomic files, threads, retries, the allocator and the disk cache."""
