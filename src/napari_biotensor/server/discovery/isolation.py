"""Opening of sources in a way that a corrupt file cannot crash or hang the server.

Native libraries run in worker processes. Headers that Python code parses are read in the server's
process, which saves starting a worker, and again in a worker if that takes long.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Semaphore
from typing import Any, TypeVar

from cachetools import LRUCache

from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.errors import ReadError
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import get_display_name, translate_read_errors
from napari_biotensor.formats.model import StoredLevel, Tensor, list_no_files
from napari_biotensor.formats.registry import FileFormat
from napari_biotensor.server.discovery import indexing, records
from napari_biotensor.server.discovery.indexing import IndexedDataset
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.workers.interruption import CallInterrupted, CallInterrupter
from napari_biotensor.server.workers.pool import (
    PARALLEL_WORKER_COUNT,
    TimeLimits,
    WorkerCrashError,
    WorkerPool,
    WorkerTimeoutError,
)

T = TypeVar("T")

# The `reason` of the `ReadError` for a file that has crashed or hung its library.
QUARANTINED = "quarantined"
READ_LIMITS = TimeLimits(stalled=20.0, total=300.0)
# Downloading a cloud placeholder blocks in a single read.
_RECALL_LIMITS = TimeLimits(stalled=86_400.0, total=86_400.0)
_IN_PROCESS_TIMEOUT = 2.0

# In a worker: the tensors of the datasets that it has opened, by `_DatasetAddress.key` and field.
_worker_tensors: LRUCache[str, dict[str, Tensor]] = LRUCache(16)


@dataclass(frozen=True)
class _DatasetAddress:
    """What a worker needs to open a dataset."""

    file_format: FileFormat
    path: str
    roots: Sequence[ServedRoot]
    # Differs each time that the server opens the dataset, so a worker never uses old headers.
    key: str


class IsolatedIndexer:
    """The functions of `indexing`, with crashes and hangs reported as quarantined sources."""

    def __init__(self, workers: WorkerPool) -> None:
        self.workers = workers
        self._interrupter = CallInterrupter()
        # The last plate or series that was indexed, which is likely to be opened next.
        self._retained: IndexedDataset | None = None

    def index_source(
        self, file_format: FileFormat, path: str, roots: Sequence[ServedRoot], *, recall: bool
    ) -> SourceRecord:
        """Return the record of `path`. A cloud placeholder is downloaded only with `recall`."""
        record = self.index_in_process(file_format, path, roots, recall=recall)
        return record or self.index_in_worker(file_format, path, roots, recall=recall)

    def index_in_process(
        self, file_format: FileFormat, path: str, roots: Sequence[ServedRoot], *, recall: bool
    ) -> SourceRecord | None:
        """Return the record of `path`, or None if it must be indexed in a worker."""
        function = partial(indexing.index_source, recall=recall, on_opened=self._retain_dataset)
        return self._run_in_process(function, file_format, path, roots)

    def index_in_worker(
        self, file_format: FileFormat, path: str, roots: Sequence[ServedRoot], *, recall: bool
    ) -> SourceRecord:
        unopened_record = records.build_unopened_record(path, file_format.name)
        limits = _RECALL_LIMITS if recall and indexing.is_cloud_placeholder(path) else READ_LIMITS
        arguments = file_format, path, roots, recall
        try:
            return _run_in_worker(self.workers, limits, path, indexing.index_source, *arguments)
        except ReadError as error:
            return unopened_record.with_error(str(error), is_quarantined=True)

    def open_dataset(
        self, record: SourceRecord, roots: Sequence[ServedRoot], on_failure: Callable[[str], None]
    ) -> IndexedDataset:
        """Open the source of `record`. `on_failure` receives the message of a crash or a hang."""
        file_format, path = registry.FORMATS_BY_NAME[record.format_name], record.path
        address = _DatasetAddress(file_format, path, roots, secrets.token_hex(8))
        proxy = _DatasetProxy(self.workers, address, on_failure)
        indexed, retained = None, self._retained
        if file_format.is_native:
            indexed = proxy.run_call(_describe_dataset)
        elif not record.is_outdated():
            indexed = retained if retained and retained.record is record else None
            self._retained = None if indexed else retained
        else:
            indexed = self._run_in_process(indexing.read_dataset, file_format, path, roots)
            if indexed is None:
                proxy.run_call(_load_dataset)
        # At this point, the headers are known not to hang the reader.
        indexed = indexed or indexing.read_dataset(file_format, path, roots)
        tensors = tuple(
            proxy.bind_tensor(tensor)
            if file_format.is_native or tensor.has_unsafe_codec
            else tensor
            for tensor in indexed.dataset.tensors
        )
        return replace(indexed, dataset=replace(indexed.dataset, tensors=tensors))

    def preload_reader(self, file_format: FileFormat, *, is_isolated: bool) -> None:
        """Import the reader in the processes that will use it."""
        if not file_format.is_native:
            registry.preload_reader(file_format)
        if file_format.is_native or is_isolated:
            self.workers.run_call(READ_LIMITS, registry.preload_reader, file_format)

    def _retain_dataset(self, indexed: IndexedDataset) -> None:
        is_series = indexed.record.format_name == registry.SERIES.name
        if (is_series or indexed.dataset.tensors[-1].is_virtual) and not indexed.record.is_remote:
            self._retained = indexed

    def _run_in_process(
        self,
        function: Callable[[FileFormat, str, Sequence[ServedRoot]], T],
        file_format: FileFormat,
        path: str,
        roots: Sequence[ServedRoot],
    ) -> T | None:
        call = partial(function, file_format, path, roots)
        if file_format.is_native:
            return None
        # A plate, a remote store or a large directory is slow without being corrupt.
        if file_format in (registry.ZARR, registry.N5, registry.SERIES):
            return call()
        registry.preload_reader(file_format)  # An import must not be interrupted.
        with suppress(CallInterrupted):
            return self._interrupter.run_call(call, _IN_PROCESS_TIMEOUT)
        return None


class _DatasetProxy:
    """Reads one dataset in workers. After a crash or a hang, every call fails immediately."""

    def __init__(
        self, workers: WorkerPool, address: _DatasetAddress, on_failure: Callable[[str], None]
    ) -> None:
        self._workers = workers
        self._address = address
        self._on_failure = on_failure
        # One dataset that hangs must not occupy every worker.
        self._semaphore = Semaphore(PARALLEL_WORKER_COUNT)
        self._failure_message: str | None = None

    def bind_tensor(self, tensor: Tensor) -> Tensor:
        """Return `tensor` with levels that are read in workers."""
        levels = tuple(
            replace(level, read_box=partial(self.run_call, _read_box, tensor.field, level_index))
            for level_index, level in enumerate(tensor.levels)
        )
        return replace(tensor, levels=levels)

    def run_call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(address, *arguments)` from a worker."""
        address = self._address
        with self._semaphore:
            if self._failure_message:
                raise ReadError(self._failure_message, QUARANTINED)
            try:
                return _run_in_worker(
                    self._workers, READ_LIMITS, address.path, function, address, *arguments
                )
            except ReadError as error:
                if error.reason == QUARANTINED:
                    self._failure_message = str(error)
                    self._on_failure(str(error))
                raise


def _run_in_worker(
    workers: WorkerPool, limits: TimeLimits, path: str, function: Callable[..., T], *arguments: Any
) -> T:
    try:
        return workers.run_call(limits, function, *arguments)
    except WorkerCrashError as error:
        cause = f"crashed the library that reads it ({error})"
    except WorkerTimeoutError:
        cause = "made the library that reads it hang"
    raise ReadError(
        f"{get_display_name(path)} {cause}, and may be corrupt. "
        "It is skipped until it changes or is retried.",
        QUARANTINED,
    )


def _load_dataset(address: _DatasetAddress) -> None:
    _describe_dataset(address)


def _describe_dataset(address: _DatasetAddress) -> IndexedDataset:
    """In a worker: open a dataset, and return a picklable copy whose levels cannot be read."""
    indexed = indexing.read_dataset(address.file_format, address.path, address.roots)
    _worker_tensors[address.key] = {tensor.field: tensor for tensor in indexed.dataset.tensors}
    tensors = tuple(
        replace(tensor, levels=tuple(map(_describe_level, tensor.levels)))
        for tensor in indexed.dataset.tensors
    )
    return replace(indexed, dataset=replace(indexed.dataset, tensors=tensors))


def _describe_level(level: StoredLevel) -> StoredLevel:
    return replace(level, read_box=_refuse_read, list_files=list_no_files, blocks=None)


def _refuse_read(box: Box) -> Pixels:
    raise AssertionError("The level is not bound to a worker.")


def _read_box(address: _DatasetAddress, field: str, level_index: int, box: Box) -> Pixels:
    """In a worker: read `box`. The server then verifies that the files have not changed."""
    if address.key not in _worker_tensors:
        _load_dataset(address)
    with translate_read_errors(address.path):
        return _worker_tensors[address.key][field].levels[level_index].read_box(box)
