"""The datasets of the registered sources, which are opened on demand."""

import os
import time
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from threading import Condition, Lock

from cachetools import LRUCache, cachedmethod

from napari_biotensor.errors import NotFoundError, ReadError, UnresolvedError
from napari_biotensor.formats.model import PathCheck, Tensor
from napari_biotensor.formats.registry import FORMATS_BY_NAME
from napari_biotensor.protocol.array_ids import (
    get_field,
    get_source_id,
    is_label_set_id,
    make_array_id,
)
from napari_biotensor.server.discovery import indexing, records
from napari_biotensor.server.discovery.fingerprints import compute_fingerprint
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.roots import check_paths_allowed
from napari_biotensor.server.discovery.scan_cache import ScanCache
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.tensors.content_version import (
    REVISED_PREFIX,
    DataLayout,
    FileVersion,
    RemoteVersion,
)
from napari_biotensor.server.tensors.growing_version import FrameHistory, GrowingVersion
from napari_biotensor.server.tensors.served_tensor import ServedTensor, add_label_source
from napari_biotensor.system.directories import get_cache_directory
from napari_biotensor.system.disk_cache import DiskCache

_MAX_OPEN_DATASETS = 128
_MAX_HISTORIES = 1024
# The seconds during which the overview of a plate does not compete with a scan of its files.
_VIRTUAL_SCAN_DELAY = 20.0
_TIME_CACHE_BYTES = 64 * 2**20


class _OpenSource:
    """An open dataset, which creates each `ServedTensor` on first use."""

    def __init__(
        self,
        source_id: str,
        indexed: indexing.IndexedDataset,
        check_paths: PathCheck,
        time_cache: DiskCache,
        get_history: Callable[[str], FrameHistory],
        open_time_ns: int,
    ) -> None:
        self._source_id = source_id
        self.record = indexed.record
        self.served_by_field: dict[str, ServedTensor] = {}
        self._dataset = indexed.dataset
        self._header_signatures = indexed.header_signatures
        self._tensors_by_field = {tensor.field: tensor for tensor in self._dataset.tensors}
        self._check_paths = check_paths
        self._time_cache = time_cache
        self._get_history = get_history
        self._lock = Lock()
        self._open_time_ns = open_time_ns

    @property
    def age(self) -> float:
        return (time.time_ns() - self._open_time_ns) / 1e9

    def find_tensor(self, field: str) -> ServedTensor | None:
        """Return the tensor `field`, if it exists. An empty field selects the first tensor."""
        tensor = self._tensors_by_field.get(field, None if field else self._dataset.tensors[0])
        if tensor is None:
            return None
        with self._lock:
            if tensor.field not in self.served_by_field:
                self.served_by_field[tensor.field] = self._create_served_tensor(tensor)
            return self.served_by_field[tensor.field]

    def is_superseded(self, field: str, registered_record: records.SourceRecord) -> bool:
        """Return whether the dataset must be reopened to serve `field`."""
        served = self.find_tensor(field)
        if served is None:
            return self.record.is_outdated()
        has_newer_record = (
            registered_record.indexed_at > self.record.indexed_at
            and registered_record.file_signature != self.record.file_signature
        )
        return (
            served.tensor.has_headers_in_data and has_newer_record
        ) or served.version.should_reopen()

    def _create_served_tensor(self, tensor: Tensor) -> ServedTensor:
        array_id = make_array_id(self._source_id, tensor.field)
        metadata = self._dataset.metadata | tensor.metadata
        if is_label_set_id(array_id):
            metadata = add_label_source(metadata, array_id)
        properties = array_id, self._dataset.source_type, tensor, metadata
        if tensor.remote_files:
            return ServedTensor(*properties, RemoteVersion(tensor.remote_files, tensor.header_keys))
        signature = self._header_signatures[tensor.field]
        prefix = REVISED_PREFIX if tensor.version_1 else ""
        if tensor.frames:
            history = self._get_history(array_id)
            growing_version = GrowingVersion(tensor, signature, self._time_cache, history, prefix)
            return ServedTensor(*properties, growing_version, self._check_paths)
        layout = DataLayout(self.record.file_signature, self._open_time_ns, self.record.is_outdated)
        version = FileVersion(
            tensor.header_files,
            signature,
            tensor.data_paths,
            self._time_cache,
            layout if tensor.has_headers_in_data else None,
            prefix,
        )
        return ServedTensor(*properties, version, self._check_paths)


class OpenSources:
    """The most recently used datasets. `find_moved_files` scans until moves are registered."""

    def __init__(
        self,
        sources: SourceRegistry,
        indexer: IsolatedIndexer,
        scan_cache: ScanCache,
        find_moved_files: Callable[[], None],
    ) -> None:
        self._sources = sources
        self._indexer = indexer
        self._scan_cache = scan_cache
        self._find_moved_files = find_moved_files
        self._time_cache = DiskCache(get_cache_directory() / "versions-1", _TIME_CACHE_BYTES)
        # By source id and revision.
        self._open_sources: LRUCache[tuple[str, object], _OpenSource] = LRUCache(_MAX_OPEN_DATASETS)
        self._cache_condition = Condition()
        self._get_history = lru_cache(_MAX_HISTORIES)(lambda array_id: FrameHistory())
        # The sources that a user has agreed to download. A store's chunks may still be in the
        # cloud afterwards.
        self._recalled_ids: set[str] = set()

    def resolve_source(self, source_id: str) -> None:
        """Index a source again, and download it if it is a cloud placeholder."""
        source = self._sources.require_source(source_id)
        self._close_source(source)
        self._recalled_ids.add(source_id)
        record = self._index_source(source, recall=True)
        # The download may have been detected as a concurrent write.
        if record.unresolved_reason and not record.is_quarantined:
            record = self._index_source(source, recall=True)
        self._sources.register_sources([(record, source.url)])
        self._scan_cache.update_records([record], [record.path])
        _check_resolved(self._sources.require_source(source_id))

    def find_tensor(self, array_id: str) -> ServedTensor:
        """Return the tensor `array_id`, and reopen its source if the files have changed.

        A source id selects the source's first tensor.
        """
        source_id, field = get_source_id(array_id), get_field(array_id)
        source = self._sources.require_source(source_id)
        with self._cache_condition:
            open_source = self._open_sources.get(_get_cache_key(source))
        if open_source and open_source.is_superseded(field, source.record):
            self._close_source(source)
            open_source = None
        open_source = open_source or self._open_source(self._locate_source(source))
        if (served := open_source.find_tensor(field)) is None:
            raise NotFoundError(f"The file has no image {field!r}.", "unknown_field")
        return served

    def preload_readers(self) -> None:
        """Import the reader of each format that a source has."""
        for name, is_isolated in {
            (source.record.format_name, source.record.is_isolated)
            for source in self._sources.list_sources()
        }:
            self._indexer.preload_reader(FORMATS_BY_NAME[name], is_isolated=is_isolated)

    def scan_versions(self) -> None:
        """Check all files of the open tensors for rewritten chunks."""
        with self._cache_condition:
            for source_id, revision in list(self._open_sources):
                source = self._sources.get_source(source_id)
                if source is None or source.revision is not revision:
                    del self._open_sources[source_id, revision]
            open_sources = list(self._open_sources.values())
        for open_source in open_sources:
            for served in list(open_source.served_by_field.values()):
                if not served.tensor.is_virtual or open_source.age > _VIRTUAL_SCAN_DELAY:
                    served.version.scan_files()

    def _locate_source(self, source: RegisteredSource) -> RegisteredSource:
        """Return `source` at its current path, and raise unless it can be opened."""
        record = source.record
        if (
            compute_fingerprint(record.path, None).inode != record.fingerprint.inode
            and record.is_outdated()
        ):
            self._find_moved_files()
            if not (self._sources.get_source(source.source_id) or os.path.exists(record.path)):
                raise NotFoundError("The image's file has been moved or deleted.", "unknown_source")
            source = self._sources.require_source(source.source_id)
        _check_resolved(source)
        # A file can become a placeholder after the scan, without a change of its timestamps.
        is_recalled = source.source_id in self._recalled_ids
        if not is_recalled and indexing.is_cloud_placeholder(source.record.path):
            self._sources.register_sources([(self._index_source(source, recall=False), source.url)])
            _check_resolved(self._sources.require_source(source.source_id))
        return source

    @cachedmethod(
        lambda self: self._open_sources,
        key=lambda _, source: _get_cache_key(source),
        condition=lambda self: self._cache_condition,
    )
    def _open_source(self, source: RegisteredSource) -> _OpenSource:
        record = source.record
        start_time_ns = time.time_ns()
        on_failure = partial(self._quarantine_source, source)
        indexed = self._indexer.open_dataset(record, self._sources.roots, on_failure)
        new_record = indexed.record
        has_changed = new_record.file_signature != record.file_signature or record.is_remote
        if has_changed and new_record.path == record.path:
            self._sources.register_sources([(new_record, source.url)])
            # The file may now hold another image.
            _check_resolved(self._sources.require_source(source.source_id))
        return _OpenSource(
            source.source_id,
            indexed,
            self._check_paths,
            self._time_cache,
            self._get_history,
            start_time_ns,
        )

    def _quarantine_source(self, source: RegisteredSource, message: str) -> None:
        current_source = self._sources.get_source(source.source_id) or source
        record = current_source.record.with_error(message, is_quarantined=True)
        self._sources.mark_failed(current_source, record)
        self._scan_cache.update_records([record], ())

    def _index_source(self, source: RegisteredSource, *, recall: bool) -> records.SourceRecord:
        file_format, path = FORMATS_BY_NAME[source.record.format_name], source.record.path
        return self._indexer.index_source(file_format, path, self._sources.roots, recall=recall)

    def _close_source(self, source: RegisteredSource) -> None:
        with self._cache_condition:
            self._open_sources.pop(_get_cache_key(source), None)

    def _check_paths(self, paths: Iterable[str]) -> None:
        check_paths_allowed(paths, self._sources.roots)


def _get_cache_key(source: RegisteredSource) -> tuple[str, object]:
    return source.source_id, source.revision


def _check_resolved(source: RegisteredSource) -> None:
    if source.record.unresolved_reason == records.NEEDS_RECALL:
        # The official client matches on the word "unresolved".
        raise UnresolvedError(
            "The image is unresolved, because its files are in the cloud: resolve it first."
        )
    if source.record.unresolved_error:
        raise ReadError(source.record.unresolved_error, "failed_source")
