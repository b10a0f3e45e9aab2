"""Directory traversal that finds the candidate sources below a root."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from napari_biotensor.formats import registry
from napari_biotensor.formats.registry import FileFormat
from napari_biotensor.protocol.series.pattern import location_exists
from napari_biotensor.server.discovery import residency
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.tensors.file_times import get_change_time

# On file systems with coarse timestamps, two changes within this interval can share a timestamp.
_TIMESTAMP_GRANULARITY_NS = 3_000_000_000
# After this many consecutive files without a suffix that are not DICOM, the rest of a directory's
# are not probed, because some stores have millions of such files.
_MAX_FAILED_DICOM_PROBES = 16
_SYSTEM_DIRECTORIES = (
    "__MACOSX",
    "$RECYCLE.BIN",
    "System Volume Information",
    "@eaDir",
    "lost+found",
)


class SourceCandidate(NamedTuple):
    """A path whose name or content matches a supported format."""

    path: str
    file_format: FileFormat
    # Whether the scanner should check that its record is current.
    may_have_changed: bool


@dataclass(frozen=True, slots=True)
class _DirectoryListing:
    change_time_ns: int
    candidates: list[tuple[str, FileFormat]]
    subdirectories: list[str]
    is_store: bool = False


class DirectoryWalker:
    """Traverses one root, and caches its directory listings between scans."""

    def __init__(self, root: ServedRoot) -> None:
        self._root = root
        self._listings: dict[str, _DirectoryListing] = {}

    def iter_candidates(
        self, excluded_paths: Collection[str], *, full_scan: bool
    ) -> Iterator[SourceCandidate]:
        """Yield the candidates in depth-first order.

        Unless `full_scan` is true, a directory is listed again only if its change time differs.
        """
        location = self._root.location
        if self._root.is_remote:
            yield SourceCandidate(location, registry.ZARR, may_have_changed=full_scan)
            return
        if self._root.is_series:
            if location_exists(location):
                yield SourceCandidate(location, registry.SERIES, may_have_changed=True)
            return
        if os.path.isfile(location):
            if file_format := registry.detect_file_format(location):
                yield SourceCandidate(location, file_format, may_have_changed=True)
            return
        unvisited_directories = set(self._listings)
        yield from self._walk_tree(
            location, unvisited_directories, excluded_paths, full_scan=full_scan
        )
        for directory in unvisited_directories:
            self._listings.pop(directory, None)

    def iter_changed_candidates(
        self, paths: Iterable[str], excluded_paths: Collection[str]
    ) -> Iterator[SourceCandidate]:
        """Yield the candidates at or below `paths`, which come from `select_walked_path`."""
        for path in sorted(paths):
            if path in excluded_paths:
                continue
            if self._root.is_series:
                yield from self.iter_candidates(excluded_paths, full_scan=True)
            elif os.path.isdir(path) and not os.path.islink(path):
                yield from self._walk_tree(path, set(), excluded_paths, full_scan=True)
            else:
                self._listings.pop(path, None)
                if file_format := _detect_format(path):
                    yield SourceCandidate(path, file_format, may_have_changed=True)

    def select_walked_path(self, path: str) -> str | None:
        """Return the path to scan after a change at `path`, or None if a walk never reaches it."""
        directory, name = os.path.split(path)
        if path == self._root.location:
            return path
        if (listing := self._listings.get(directory)) is None:
            return None
        if name in (
            *registry.ZARR_METADATA_FILES,
            registry.N5_METADATA_FILE,
        ):  # The directory may have become a store.
            return directory
        return None if listing.is_store or _is_ignored(name) else path

    def is_directory(self, path: str) -> bool:
        """Return whether `path` was a directory when it was last walked."""
        return path in self._listings

    def list_directories(self) -> list[str]:
        """Return the walked directories that are not stores."""
        return [path for path, listing in list(self._listings.items()) if not listing.is_store]

    def _walk_tree(
        self,
        top_directory: str,
        unvisited_directories: set[str],
        excluded_paths: Collection[str],
        *,
        full_scan: bool,
    ) -> Iterator[SourceCandidate]:
        """Yield the candidates below `top_directory`, and remove its directories from the set."""
        pending_directories = [top_directory]
        while pending_directories:
            directory = pending_directories.pop()
            try:
                change_time_ns = get_change_time(directory)
                cached = None if full_scan else self._get_cached_listing(directory, change_time_ns)
                listing = cached or _list_directory(directory, change_time_ns)
            except OSError:
                continue  # The directory was removed, or is not readable.
            self._listings[directory] = listing
            unvisited_directories.discard(directory)
            for path, file_format in listing.candidates:
                if path not in excluded_paths:
                    yield SourceCandidate(path, file_format, may_have_changed=cached is None)
            pending_directories += (
                path for path in reversed(listing.subdirectories) if path not in excluded_paths
            )

    def _get_cached_listing(self, directory: str, change_time_ns: int) -> _DirectoryListing | None:
        """Return the previous scan's listing of `directory`, if it is still valid."""
        listing = self._listings.get(directory)
        if listing is None or listing.change_time_ns != change_time_ns:
            return None
        return listing if time.time_ns() - change_time_ns > _TIMESTAMP_GRANULARITY_NS else None


def _list_directory(directory: str, change_time_ns: int) -> _DirectoryListing:
    is_placeholder = residency.is_placeholder(directory, os.stat(directory))
    if is_placeholder and directory.lower().endswith(".zarr"):
        return _DirectoryListing(change_time_ns, [(directory, registry.ZARR)], [], is_store=True)
    with os.scandir(directory) as entry_iterator:
        entries = {entry.name: entry for entry in entry_iterator}
    if file_format := registry.detect_directory_format(directory, entries):
        return _DirectoryListing(change_time_ns, [(directory, file_format)], [], is_store=True)
    candidates = []
    subdirectories = []
    failed_probe_count = 0
    for name, entry in sorted(entries.items()):
        if _is_ignored(name):
            continue
        if entry.is_dir(follow_symlinks=False):
            subdirectories.append(entry.path)
        # A symlinked directory is never traversed, which prevents cycles. Its contents are listed
        # under their real path, or are not served. A symlinked store is still a candidate, so
        # that the catalog lists it with the reason that it cannot be read.
        elif entry.is_dir():
            if file_format := registry.detect_format(entry.path):
                candidates.append((entry.path, file_format))
        elif not entry.is_file():
            continue
        elif file_format := registry.detect_format_by_name(name):
            candidates.append((entry.path, file_format))
        elif registry.needs_content_check(name):
            if file_format := _detect_format(entry.path):
                candidates.append((entry.path, file_format))
        elif failed_probe_count < _MAX_FAILED_DICOM_PROBES and registry.has_no_format_suffix(name):
            if _detect_format(entry.path):
                candidates.append((entry.path, registry.DICOM))
                failed_probe_count = 0
            else:
                failed_probe_count += 1
    return _DirectoryListing(change_time_ns, candidates, subdirectories)


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def _detect_format(path: str) -> FileFormat | None:
    """Return the format that `_list_directory` finds for a file or a symbolic link."""
    if os.path.isdir(path):
        return registry.detect_format(path)
    if not os.path.isfile(path):
        return None
    name = os.path.basename(path)
    if file_format := registry.detect_format_by_name(name):
        return file_format
    needs_content = registry.has_no_format_suffix(name) or registry.needs_content_check(name)
    return registry.detect_file_format(path) if needs_content and _can_probe(path) else None


def _can_probe(path: str) -> bool:
    # Reading a cloud placeholder would download it, and a symlink may point outside the roots.
    return not os.path.islink(path) and bool(residency.is_resident([path]))
