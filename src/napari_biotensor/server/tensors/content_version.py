"""Versions of tensors, which the server verifies each read against.

A version token has two parts: the signature of the tensor's few header files, and an upper bound
on the change times of its data files. Any server can therefore verify a chunk that it has just
read against any token, without visiting the millions of files of a large store.

For the same reason, the `content_version` of a large store can lag behind a write. A snapshot is
a token that does not: its bound is the time at which it was taken. A chunk's stamp summarizes the
files that it is read from, and shows whether a copy from another snapshot is still current.
"""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from importlib.metadata import version
from threading import Lock
from typing import NamedTuple

from napari_biotensor.core.frames import FrameStatus
from napari_biotensor.errors import ContentChangedError
from napari_biotensor.formats.model import RemoteFiles
from napari_biotensor.server.tensors import file_times
from napari_biotensor.system.disk_cache import DiskCache

# Starts the token of a tensor that version 1 served differently, so that its copies are outdated.
REVISED_PREFIX = "r2-"
# The time limit of a traversal of the data files that delays a request.
_TRAVERSAL_TIMEOUT = 0.1
# The sampled paths are checked on every `get_token`. They are a store's top-level entries and
# therefore mostly directories, whose timestamps change when a chunk is added, removed or replaced.
_MAX_SAMPLED_PATHS = 384
# If the sample is full, only directories are retained after this many paths.
_MAX_SAMPLED_FILES = 16


class DataLayout(NamedTuple):
    """The headers that are spread over a tensor's data files."""

    signature: str
    # A time at which they were as opened.
    time_ns: int
    # Checks all of them, which is too slow for every request.
    is_outdated: Callable[[], bool]


def make_stale_error() -> ContentChangedError:
    return ContentChangedError("The data changed after it was opened: open it again.")


class ContentVersion:
    """A constant version: an upload's `token`."""

    # Whether a change to a chunk is noticed only when that chunk is requested.
    is_volatile = False
    # Whether `is_superseded` can miss a change until `refresh_headers` is called.
    has_unchecked_headers = False
    # Whether `should_reopen` can miss a new frame until `refresh_headers` is called.
    has_unchecked_frames = False

    def __init__(self, token: bytes, header_files: Sequence[str] = ()) -> None:
        self._signature = token
        self._header_files = header_files

    def get_token(self) -> bytes | None:
        """Return the current value of `content_version`, or None if there is none."""
        return self._signature

    def take_snapshot(self, token: bytes | None) -> bytes:
        """Return a token that includes every write so far. `token` is from `get_token`."""
        return self._signature

    def renew_snapshot(self, snapshot: bytes) -> bytes:
        """Return `snapshot` if no change since has been detected, and otherwise a new one."""
        return snapshot if self.is_current(snapshot) else self.take_snapshot(self.get_token())

    def get_frame_count(self, token: bytes) -> int | None:
        """Return the length of the first axis in `token`, if that can differ from the current."""
        return None

    def get_frame_status(self, snapshot: bytes) -> FrameStatus | None:
        """Return the frames of a snapshot that has just been taken, if the tensor can grow."""
        return None

    def is_current(self, token: bytes) -> bool:
        """Return whether no change since `token` has been detected."""
        # A deleted store reads as zeros, without an error.
        return token == self._signature and all(map(os.path.exists, self._header_files))

    def is_superseded(self) -> bool:
        """Return whether the tensor's headers have changed since it was opened."""
        return False

    def should_reopen(self) -> bool:
        return self.is_superseded()

    def prepare_read(self, token: bytes) -> None:
        """Ensure that `stamp_chunks` detects a write that follows this call."""

    def stamp_chunks(self, token: bytes, file_lists: Sequence[Sequence[str]]) -> list[bytes]:
        """Return the stamp of each chunk, which has just been read from a list of files.

        Raise `ContentChangedError` unless the data matches `token`.
        """
        files = list(dict.fromkeys(file for files in file_lists for file in files))
        stamps_by_file = dict(zip(files, self._stamp_files(token, files), strict=True))
        self.verify_token(token)
        prefix = [_get_package_version(), self._get_stamp_prefix()]
        return [_hash_stamps([*prefix, *map(stamps_by_file.__getitem__, f)]) for f in file_lists]

    def verify_token(self, token: bytes) -> None:
        """Raise `ContentChangedError` unless `is_current(token)`."""
        if not self.is_current(token):
            raise make_stale_error()

    def refresh_headers(self) -> None:
        """Update what `is_superseded` depends on, if it does not check that itself."""

    def refresh_files(self, files: Iterable[str]) -> None:
        """Update what `stamp_chunks` depends on, for `files` that have not just been read."""

    def detect_changes(self, files: Iterable[str]) -> None:
        """Advance `content_version` if any of `files` is newer than it."""

    def scan_files(self) -> None:
        """Apply `detect_changes` to every file, without a timeout."""

    def _get_stamp_prefix(self) -> bytes:
        return self._signature

    def _stamp_files(self, token: bytes, files: Sequence[str]) -> Sequence[bytes]:
        return [b""] * len(files)

    def _format_token(self, time_ns: int) -> bytes:
        return b"%s:%d" % (self._signature, time_ns)

    def _parse_token_time(self, token: bytes) -> int:
        """Return the time in `token`, or -1 if it is not a token of these header files."""
        signature, _, digits = token.partition(b":")
        is_valid = signature == self._signature and digits.isdigit() and len(digits) < 20
        return int(digits) if is_valid else -1


class FileVersion(ContentVersion):
    """The version of a tensor in local files, which changes when the files do.

    `time_cache` keeps the version of a store that is too large to traverse across restarts.
    If the data files have headers too, `layout` describes all of them as they were opened.
    Every token starts with `prefix`.
    """

    def __init__(
        self,
        header_files: Sequence[str],
        header_signature: str,
        data_paths: Sequence[str],
        time_cache: DiskCache,
        layout: DataLayout | None = None,
        prefix: str = "",
    ) -> None:
        layout_signature = layout.signature if layout else ""
        super().__init__(f"{prefix}{header_signature}{layout_signature}".encode(), header_files)
        self._header_signature = header_signature
        self._data_paths = data_paths
        self._time_cache = time_cache
        self._cache_key = header_files[0], self._signature, sorted(data_paths[:_MAX_SAMPLED_PATHS])
        self._lock = Lock()
        self._max_change_time_ns = 0
        # The time in the token. After an incomplete traversal it exceeds `_max_change_time_ns`.
        self._version_time_ns = 0
        if data_paths and (entry := time_cache.load_entry("", self._cache_key)):
            self._version_time_ns = int.from_bytes(entry)
        self._sampled_paths: list[str] = []
        self._is_sample_complete = True
        self._layout = layout
        self._has_outdated_layout = False
        # Those of a directory are too many, and are left to the watcher.
        self.has_unchecked_headers = bool(layout) and not os.path.isdir(data_paths[0])
        self._traverse_data_paths(self._get_traversal_timeout())
        # The value of `_max_change_time_ns` when the layout was last known to be current.
        self._layout_time_ns = min(self._max_change_time_ns, layout.time_ns) if layout else 0

    def get_token(self) -> bytes:
        self.detect_changes(self._sampled_paths)
        return self._format_token(self._version_time_ns)

    def take_snapshot(self, token: bytes | None) -> bytes:
        if token and self._is_sample_complete:
            return token
        return self._format_token(max(self._version_time_ns, time.time_ns()))

    def is_current(self, token: bytes) -> bool:
        is_newest = self._parse_token_time(token) >= self._max_change_time_ns
        return is_newest and not self.is_superseded()

    def is_superseded(self) -> bool:
        if self._layout and self._max_change_time_ns > self._layout_time_ns:
            self.refresh_headers()
        return (
            self._has_outdated_layout
            or file_times.compute_file_signature(self._header_files) != self._header_signature
        )

    def prepare_read(self, token: bytes) -> None:
        file_times.wait_for_later_timestamps(self._parse_token_time(token))

    def refresh_headers(self) -> None:
        change_time_ns = self._max_change_time_ns
        self._has_outdated_layout |= bool(self._layout and self._layout.is_outdated())
        self._layout_time_ns = change_time_ns

    def detect_changes(self, files: Iterable[str]) -> None:
        self._advance_to({file: file_times.get_change_time(file) for file in files})

    def scan_files(self) -> None:
        self._traverse_data_paths(timeout=float("inf"))

    def _stamp_files(self, token: bytes, files: Sequence[str]) -> Sequence[bytes]:
        entries = list(map(file_times.read_file_stamp, files))
        change_times_ns = {file: entry[1] for file, entry in zip(files, entries, strict=True)}
        self._advance_to(change_times_ns)
        self._verify_files(token, change_times_ns)
        return [stamp for stamp, _ in entries]

    def _get_traversal_timeout(self) -> float:
        return _TRAVERSAL_TIMEOUT

    def _record_change(self, path: str, change_time_ns: int) -> None:
        """Receive each change time that is read."""

    def _verify_files(self, token: bytes, change_times_ns: dict[str, int]) -> None:
        """Raise for files that `token` does not allow, if `is_current` does not cover that."""

    def _advance_to(self, change_times_ns: dict[str, int]) -> None:
        """Record the change times of files. If one is after the version, look for other changes."""
        for entry in change_times_ns.items():
            self._record_change(*entry)
        change_time_ns = max(change_times_ns.values(), default=0)
        with self._lock:
            self._max_change_time_ns = max(self._max_change_time_ns, change_time_ns)
        if change_time_ns > self._version_time_ns:
            self._traverse_data_paths(self._get_traversal_timeout())

    def _traverse_data_paths(self, timeout: float) -> None:
        """Update the version and the sample."""
        deadline = time.monotonic() + timeout
        sampled_paths: list[str] = []
        max_change_time_ns = 0
        is_complete = True
        for path, change_time_ns in file_times.iter_change_times(self._data_paths):
            self._record_change(path, change_time_ns)
            max_change_time_ns = max(max_change_time_ns, change_time_ns)
            if len(sampled_paths) < _MAX_SAMPLED_PATHS:
                sampled_paths.append(path)
            elif time.monotonic() > deadline:
                is_complete = False
                break
        is_sample_complete = len(sampled_paths) < _MAX_SAMPLED_PATHS
        # If the sample cannot hold all files, a few files are as informative as many.
        if not is_sample_complete:
            directories = filter(os.path.isdir, sampled_paths[_MAX_SAMPLED_FILES:])
            sampled_paths[_MAX_SAMPLED_FILES:] = directories
        with self._lock:
            self._is_sample_complete, self._sampled_paths = is_sample_complete, sampled_paths
            self._max_change_time_ns = max(self._max_change_time_ns, max_change_time_ns)
            if self._max_change_time_ns <= self._version_time_ns:
                return
            # If a visited file is newer than the version, an unvisited one may be newer still.
            min_time_ns = 0 if is_complete else time.time_ns()
            self._version_time_ns = max(self._max_change_time_ns, min_time_ns)
            if not is_sample_complete:
                entry = self._version_time_ns.to_bytes(8)
                self._time_cache.store_entry("", self._cache_key, [entry])
                self._time_cache.evict_entries()


class RemoteVersion(ContentVersion):
    """The version of a store at a URL. It has snapshots, but no `content_version`."""

    is_volatile = True

    def __init__(self, files: RemoteFiles, header_keys: Sequence[str]) -> None:
        self._files = files
        self._header_keys = header_keys
        super().__init__(self._compute_signature())

    def get_token(self) -> None:
        return None

    def take_snapshot(self, token: bytes | None) -> bytes:
        return self._format_token(time.time_ns())

    def is_current(self, token: bytes) -> bool:
        # The base protocol's tickets have no token.
        return not token or self._parse_token_time(token) > self._files.change_time_ns

    def is_superseded(self) -> bool:
        return self._compute_signature() != self._signature

    def refresh_headers(self) -> None:
        self._files.refresh_metadata(self._header_keys)

    def refresh_files(self, files: Iterable[str]) -> None:
        self._files.refresh_chunks(list(files))

    def _stamp_files(self, token: bytes, files: Sequence[str]) -> Sequence[bytes]:
        return self._files.get_stamps(files)

    def _compute_signature(self) -> bytes:
        return _hash_stamps(self._files.get_stamps(self._header_keys)).hex().encode()


def _hash_stamps(stamps: Collection[bytes]) -> bytes:
    return hashlib.blake2b(b"\n".join(stamps), digest_size=10).digest()


@cache
def _get_package_version() -> bytes:
    """Return a part of every stamp, because another release may decode a file differently."""
    return version("napari-biotensor").encode()
