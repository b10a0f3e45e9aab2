"""Detection of cloud placeholders. Only file attributes are read, so nothing is downloaded."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

import psutil

# Limits of the sample that `is_resident` checks.
_MAX_ENTRIES_PER_DIRECTORY = 32
_MAX_TOTAL_ENTRIES = 256
# FILE_ATTRIBUTE_OFFLINE, FILE_ATTRIBUTE_RECALL_ON_OPEN and FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS.
_WINDOWS_PLACEHOLDER_ATTRIBUTES = 0x1000 | 0x40000 | 0x400000
_MACOS_DATALESS_FLAG = 0x40000000
# Linux has no such flag. Its cloud clients are FUSE mounts, or Windows drives mounted in WSL.
_CLOUD_MOUNT_TYPES = ("fuse.", "9p", "drvfs")
# A file up to this size may be stored in its inode, and then has no blocks either.
_MAX_INLINE_BYTES = 4096


def is_placeholder(path: str, stat: os.stat_result) -> bool:
    """Return whether the content of `path` is stored only in the cloud."""
    if getattr(stat, "st_file_attributes", 0) & _WINDOWS_PLACEHOLDER_ATTRIBUTES:
        return True
    if getattr(stat, "st_flags", 0) & _MACOS_DATALESS_FLAG:
        return True
    # On other mount types, a file without blocks is a sparse file.
    has_no_blocks = getattr(stat, "st_blocks", 1) == 0 and stat.st_size > _MAX_INLINE_BYTES
    return has_no_blocks and _get_mount_type(path).startswith(_CLOUD_MOUNT_TYPES)


def is_resident(locations: Iterable[str]) -> bool | None:
    """Return whether a sample of the files is stored locally, or None if it is inaccessible."""
    sampled_locations = list(islice(locations, _MAX_ENTRIES_PER_DIRECTORY))
    if any("://" in location for location in sampled_locations):
        return False
    try:
        for path in islice(_iter_sampled_paths(sampled_locations), _MAX_TOTAL_ENTRIES):
            if is_placeholder(path, os.stat(path)):
                return False
    except OSError:
        return None
    return True


def _iter_sampled_paths(paths: Iterable[str]) -> Iterator[str]:
    """Yield each path, then a sample of its descendants.

    A directory is yielded before it is listed, so that the caller can stop at a placeholder.
    """
    for path in paths:
        yield path
        if os.path.isdir(path) and not os.path.islink(path):
            with os.scandir(path) as entries:
                child_paths = [
                    entry.path
                    for entry in islice(entries, _MAX_ENTRIES_PER_DIRECTORY)
                    if entry.name != ".DS_Store"
                ]
            yield from _iter_sampled_paths(child_paths)


def _get_mount_type(path: str) -> str:
    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if path.startswith(os.path.join(mount.mountpoint, ""))
    ]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
