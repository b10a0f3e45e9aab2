"""The cheap fingerprint by which a scan recognizes a source under another path."""

import hashlib
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from napari_biotensor.formats.model import Tensor
from napari_biotensor.formats.registry import N5_METADATA_FILE, ZARR_METADATA_FILES
from napari_biotensor.protocol.series.pattern import is_series_path
from napari_biotensor.server.discovery import residency

_SAMPLE_BYTES = 4096


class Fingerprint(NamedTuple):
    """The identity of a source's main file, and a hash of a little of its content."""

    # The inode, size and modification time, which a rename preserves. Empty if there is no file.
    stamp: str
    # Empty if the content has not been read.
    digest: str

    @property
    def inode(self) -> str:
        return self.stamp.partition(" ")[0]

    @property
    def modification_time(self) -> str:
        return self.stamp.rpartition(" ")[2]

    def is_same_file(self, other: "Fingerprint") -> bool:
        has_other_content = self.digest and other.digest and self.digest != other.digest
        return bool(self.stamp) and self.stamp == other.stamp and not has_other_content


def read_stamp(path: str) -> str:
    """Return the `Fingerprint.stamp` of a file, a store or a URL."""
    if "://" in path:
        return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    if is_series_path(path):
        return _read_series_stamp(path)
    try:
        # A symbolic link is a source of its own, so it does not take its target's inode.
        inode, status = os.lstat(path).st_ino, os.stat(path)
    except OSError:
        return ""
    # The time of a store's directory changes with its chunks, so that of its metadata is used.
    if stat.S_ISDIR(status.st_mode) and not residency.is_placeholder(path, status):
        for name in (N5_METADATA_FILE, *reversed(ZARR_METADATA_FILES)):
            with suppress(OSError):
                status = os.stat(os.path.join(path, name))
    return f"{inode} {status.st_size} {status.st_mtime_ns}"


def _read_series_stamp(path: str) -> str:
    """Combine the directory's inode with the pattern, since new files do not change those."""
    directory, name = os.path.split(path)
    name_hash = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    try:
        return f"{os.stat(directory).st_ino}-{name_hash} 0 {name_hash}"
    except OSError:
        return ""


def compute_fingerprint(path: str, first_tensor: Tensor | None) -> Fingerprint:
    """Return the fingerprint of the source at `path`. Without `first_tensor`, nothing is read."""
    if first_tensor is None or "://" in path:
        return Fingerprint(read_stamp(path), "")
    files = [path]
    if os.path.isdir(path):
        center = tuple(slice(size // 2, size // 2 + 1) for size in first_tensor.shape)
        files = [*first_tensor.header_files[:2], *first_tensor.levels[0].list_files(center)]
    hasher = hashlib.blake2b(digest_size=12)
    if is_series_path(path):  # With its pattern, so that it is never taken for its first file.
        files = list(first_tensor.header_files)
        hasher.update(os.fsencode(os.path.basename(path)))
    for file in files:
        with suppress(OSError):  # A chunk that consists of the fill value has no file.
            status = os.stat(file)
            if residency.is_placeholder(file, status):
                return Fingerprint(read_stamp(path), "")
            with open(file, "rb", buffering=0) as stream:
                hasher.update(b"%d;%s" % (status.st_size, stream.read(_SAMPLE_BYTES)))
                stream.seek(status.st_size // 2)
                hasher.update(stream.read(_SAMPLE_BYTES))
    return Fingerprint(read_stamp(path), hasher.hexdigest())
