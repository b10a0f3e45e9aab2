"""Synchronization of one root's registered sources with the file system."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from threading import Lock, get_ident
from typing import Literal

from napari_biotensor.formats import registry
from napari_biotensor.formats.registry import FileFormat
from napari_biotensor.server.discovery import records
from napari_biotensor.server.discovery.fingerprints import read_stamp
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.parallel_indexer import ParallelIndexer
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.discovery.scan_cache import ScanCache
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.discovery.walker import DirectoryWalker, SourceCandidate
from napari_biotensor.server.identity.quick_matcher import QuickMatcher
from napari_biotensor.server.tensors.file_times import compute_file_signature, get_change_time

# A file that changed within this interval may still be being written.
_DEBOUNCE_INTERVAL_NS = 1_000_000_000

SourceChange = Literal["added", "refreshed", "unchanged", "removed"]
ScanResults = Iterator[tuple[SourceChange, RegisteredSource]]


@dataclass
class Scan:
    """The options and the unfinished work of one scan, which can span several roots."""

    # Check every directory, and not only those whose change time differs.
    is_full: bool = False
    # Index a file without waiting until it has stopped changing, in worker processes if there
    # are many. In a full scan, also retry every unresolved source that is not quarantined.
    index_immediately: bool = False
    # If not None, check only these paths and the files that were still changing.
    changed_paths: Collection[str] | None = None
    # These are handled last, because a file can move from one root to another.
    unidentified: list[tuple["RootScanner", SourceRecord]] = field(default_factory=list)
    removed_paths: list[tuple["RootScanner", str]] = field(default_factory=list)


def run_scan(scan: Scan, scanners: Iterable["RootScanner"], sources: SourceRegistry) -> ScanResults:
    """Scan the roots of `scanners` once, and yield each source with its change."""
    for scanner in scanners:
        yield from scanner.scan_root(scan)
    entries = [
        (record, scanner.root.get_source_url(record.path))
        for scanner, record in scan.unidentified
        if scanner.has_source(record.path)
    ]
    previous_sources = {record.path: sources.get_source_at(record.path) for record, _ in entries}
    for source in sources.register_sources(entries):
        yield _get_change(previous_sources[source.record.path], source), source
    for scanner, path in scan.removed_paths:
        if not scanner.has_source(path) and (removed_source := sources.remove_path(path)):
            yield "removed", removed_source


class RootScanner:
    """Adds, refreshes and removes the sources of `root` in the source registry."""

    def __init__(
        self,
        root: ServedRoot,
        sources: SourceRegistry,
        indexer: IsolatedIndexer,
        scan_cache: ScanCache,
        state_directory: str,
    ) -> None:
        self.root = root
        self.walker = DirectoryWalker(root)
        self.is_closed = False
        # Sources of the roots that this one has replaced, which need a new URL.
        self.adopted_paths: set[str] = set()
        # Pending uploads in these directories would be indexed as complete stores.
        self._excluded_directories = {
            *root.list_spellings(state_directory),
            *root.private_directories,
        }
        self._sources = sources
        self._indexer = indexer
        self._scan_cache = scan_cache
        self._lock = Lock()
        self._scanning_thread_id: int | None = None
        # For each source's path: the value of `_clock` when a scan last found it.
        self._found_times: dict[str, int] = {}
        self._clock = count()
        # For each member file of a multi-file dataset, the `path` of the dataset's record.
        self._dataset_paths_by_member: dict[str, str] = {}
        # By path: the last signature of each file whose indexing is deferred until it is stable.
        self._deferred_signatures: dict[str, str] = {}
        # The records in the scan cache, until the first scan has ended.
        self._cached_records: dict[str, SourceRecord] | None = None

    def has_source(self, path: str) -> bool:
        return not self.is_closed and path in self._found_times

    def scan_root(self, scan: Scan) -> ScanResults:
        """Do this root's part of `run_scan`. A scan of changed paths may run while this yields."""
        if scan.changed_paths is not None and not (scan.changed_paths or self._deferred_signatures):
            return
        with self._hold_lock():
            if self.is_closed:
                return
            if self._cached_records is None:
                self._cached_records = {
                    path: record
                    for path, record in self._scan_cache.load_records(self.root.location).items()
                    if record.format_name != registry.SERIES.name  # It has its own root.
                }
                for record in self._cached_records.values():
                    self._register_members(record)
            new_records: list[SourceRecord] = []
            try:
                yield from self._synchronize_sources(scan, new_records)
            finally:
                if new_records:
                    self._scan_cache.update_records(new_records, ())

    def close(self) -> list[str]:
        """Stop scanning, and return the paths of the root's sources, which stay registered."""
        self.is_closed = True
        with self._lock:
            return list(self._found_times)

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        """Exclude other threads. An `RLock` cannot be released by one that resumes a generator."""
        if self._scanning_thread_id == get_ident():
            yield
            return
        with self._lock:
            self._scanning_thread_id = get_ident()
            try:
                yield
            finally:
                self._scanning_thread_id = None

    def _synchronize_sources(self, scan: Scan, new_records: list[SourceRecord]) -> ScanResults:
        """Implement `scan_root`, and append the record of each indexed file to `new_records`."""
        candidates, expected_paths = self._list_candidates(scan)
        indexer = ParallelIndexer(self._indexer, self._sources.roots)
        matcher = QuickMatcher(self._sources.match_context)
        if self._cached_records:
            matcher.preload_directory(self.root.location)
        if scan.index_immediately:
            candidates = indexer.prefetch_candidates(
                candidates, lambda path: not self._find_record(path)
            )
        start_time = next(self._clock)
        unvisited_deferred = dict(self._deferred_signatures)
        found_records: list[SourceRecord] = []
        visited_paths: set[str] = set()
        # The loop appends to this list, and reaches its entries after all other candidates.
        postponed: list[SourceCandidate] = []
        postponed_paths: set[str] = set()
        for candidate in chain(candidates, indexer.iter_postponed(postponed)):
            path, file_format, may_have_changed = candidate
            if path in visited_paths:
                continue
            record = self._find_record(path)
            unvisited_deferred.pop(path, None)
            previous_signature = self._deferred_signatures.pop(path, None)
            is_postponed = path in postponed_paths
            may_have_changed |= is_postponed or previous_signature is not None
            if record is None or (may_have_changed and _should_reindex(record, file_format, scan)):
                is_urgent = scan.index_immediately or is_postponed
                if is_urgent or self._is_file_stable(path, previous_signature):
                    record = indexer.index_source(file_format, path, can_postpone=not is_postponed)
                    if record is None:
                        postponed.append(candidate)
                        postponed_paths.add(path)
                        continue
                    new_records.append(record)
                elif record is None:
                    visited_paths.add(path)
                    continue
            found_records.append(record)
            visited_paths.update((record.path, *record.members))
            yield from self._register_source(record, scan, matcher)
            if self.is_closed:
                return
        for path, _ in unvisited_deferred.items() & self._deferred_signatures.items():
            del self._deferred_signatures[path]
        missing_paths = {
            path for path in expected_paths if self._found_times.get(path, -1) < start_time
        }
        self._remove_sources(scan, missing_paths, found_records)

    def _list_candidates(self, scan: Scan) -> tuple[Iterator[SourceCandidate], set[str]]:
        """Return the candidates, and the known sources that are gone unless they are found."""
        root_locations = {root.location for root in self._sources.roots}
        excluded_paths = (root_locations | self._excluded_directories) - {self.root.location}
        if scan.changed_paths is None:
            candidates = self.walker.iter_candidates(excluded_paths, full_scan=scan.is_full)
            return candidates, {*self._found_times, *(self._cached_records or ())}
        paths = set(filter(None, map(self.walker.select_walked_path, scan.changed_paths)))
        paths.update(self._deferred_signatures)
        paths.update([self._dataset_paths_by_member.get(path, path) for path in paths])
        expected_paths = paths & self._found_times.keys()
        if prefixes := tuple(path + os.sep for path in paths if self.walker.is_directory(path)):
            expected_paths.update(path for path in self._found_times if path.startswith(prefixes))
        return self.walker.iter_changed_candidates(paths, excluded_paths), expected_paths

    def _remove_sources(
        self, scan: Scan, missing_paths: set[str], found_records: list[SourceRecord]
    ) -> None:
        # A file is not a source if a dataset that was indexed after it has it as a member.
        removed_paths = missing_paths.union(
            member
            for record in found_records
            for member in record.members
            if member != record.path and member in self._found_times
        )
        for path in removed_paths:
            self._found_times.pop(path, None)
            scan.removed_paths.append((self, path))
        self._cached_records = {}
        if removed_paths:
            self._scan_cache.update_records((), removed_paths)

    def _find_record(self, path: str) -> SourceRecord | None:
        """Return the record of `path`, or of the dataset that has it as a member."""
        for dataset_path in (path, self._dataset_paths_by_member.get(path, path)):
            source = self._sources.get_source_at(dataset_path)
            record = source.record if source else (self._cached_records or {}).get(dataset_path)
            if record and (dataset_path == path or path in record.members):
                return record
        return None

    def _register_members(self, record: SourceRecord) -> None:
        # The members of a Zarr store are inside it, and the walker does not enter stores.
        if record.format_name != registry.ZARR.name:
            self._dataset_paths_by_member.update(dict.fromkeys(record.members, record.path))

    def _register_source(
        self, record: SourceRecord, scan: Scan, matcher: QuickMatcher
    ) -> ScanResults:
        self._found_times[record.path] = next(self._clock)
        previous = self._sources.get_source_at(record.path)
        if record.path in self.adopted_paths:
            self.adopted_paths.discard(record.path)
        elif previous and (previous.record is record or _is_equivalent(previous.record, record)):
            yield "unchanged", previous
            return
        self._register_members(record)
        url = self.root.get_source_url(record.path)
        if source := self._sources.register_if_certain(record, url, matcher):
            yield _get_change(previous, source), source
        else:
            scan.unidentified.append((self, record))

    def _is_file_stable(self, path: str, previous_signature: str | None) -> bool:
        """Return whether `path` has stopped changing. If not, defer it to the next scan."""
        signature = compute_file_signature([path])
        # The age alone is not sufficient, because a file server's clock may differ from ours.
        if signature == previous_signature:
            age_ns = time.time_ns() - get_change_time(path)
            if not 0 <= age_ns < _DEBOUNCE_INTERVAL_NS:
                return True
        record = self._find_record(path)
        # A moved file is complete, and must be found in the scan that misses it at its old path.
        if (
            record is None or record.fingerprint.stamp != read_stamp(path)
        ) and self._sources.is_known_file(path):
            return True
        self._deferred_signatures[path] = signature
        return False


def _get_change(previous: RegisteredSource | None, source: RegisteredSource) -> SourceChange:
    return "refreshed" if previous and previous.source_id == source.source_id else "added"


def _should_reindex(record: SourceRecord, file_format: FileFormat, scan: Scan) -> bool:
    if record.unresolved_reason is None or record.is_quarantined or not scan.is_full:
        return record.is_outdated()
    # An unresolved source can become readable without a change to the file itself.
    return (
        scan.index_immediately
        or file_format.spans_files
        or record.is_outdated()
        or record.unresolved_reason == records.NEEDS_RECALL
        or not os.path.isfile(record.path)
    )


def _is_equivalent(old_record: SourceRecord, new_record: SourceRecord) -> bool:
    return (
        old_record.file_signature == new_record.file_signature
        and old_record.fingerprint.stamp == new_record.fingerprint.stamp
        and old_record.unresolved_reason == new_record.unresolved_reason
        and old_record.unresolved_error == new_record.unresolved_error
    )
