"""Indexing of one source from its headers, in the calling process."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from napari_biotensor.errors import ReadError
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import get_display_name, translate_read_errors
from napari_biotensor.formats.model import Dataset
from napari_biotensor.formats.registry import FileFormat
from napari_biotensor.formats.virtual.grouping import add_virtual_tensors
from napari_biotensor.server.discovery import records, residency
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import ServedRoot, check_paths_allowed
from napari_biotensor.server.tensors.file_times import compute_file_signature, get_change_time
from napari_biotensor.system.file_status import StatFunction, stat_file

# The `reason` of the `ReadError` for a header that has changed while it was read.
BEING_WRITTEN = "being_written"
_STORE_RETRY_COUNT = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexedDataset:
    """An open dataset and its record."""

    dataset: Dataset
    record: SourceRecord
    # By field: the signature of each tensor's header files at the time of indexing.
    header_signatures: dict[str, str]


def index_source(
    file_format: FileFormat,
    path: str,
    roots: Sequence[ServedRoot],
    recall: bool = False,
    on_opened: Callable[[IndexedDataset], None] | None = None,
) -> SourceRecord:
    """Return the record of `path`. A `ReadError` results in an unresolved record.

    A cloud placeholder is downloaded only if `recall` is true.
    """
    if not recall and is_cloud_placeholder(path):
        return records.build_unopened_record(path, file_format.name)
    file_signature = compute_file_signature([path])
    try:
        indexed = read_dataset(file_format, path, roots)
    except ReadError as error:
        record = records.build_unopened_record(path, file_format.name).with_error(str(error))
        return replace(record, file_signature=file_signature)
    if on_opened:
        on_opened(indexed)
    return indexed.record


def read_dataset(file_format: FileFormat, path: str, roots: Sequence[ServedRoot]) -> IndexedDataset:
    """Open `path`. Raise `ReadError` if a file is outside `roots`, or a header is being written."""
    # The header of a store that grows is written for each frame.
    for _ in range(_STORE_RETRY_COUNT if file_format is registry.ZARR else 0):
        try:
            return _read_dataset(file_format, path, roots)
        except ReadError as error:
            if error.reason != BEING_WRITTEN:
                raise
    return _read_dataset(file_format, path, roots)


def _read_dataset(
    file_format: FileFormat, path: str, roots: Sequence[ServedRoot]
) -> IndexedDataset:
    if "://" in path:
        dataset = _open_dataset(file_format, path)
        return _build_indexed_dataset(dataset, file_format, "", stat_file)
    check_paths_allowed([path], roots)
    start_time_ns = time.time_ns()
    dataset = _open_dataset(file_format, path)
    files = [dataset.path, *dataset.members]
    check_paths_allowed((file for file in files if file != path), roots)
    get_stat = cache(stat_file)
    signature = compute_file_signature(files, get_stat)
    indexed = _build_indexed_dataset(dataset, file_format, signature, get_stat)
    header_files = {file for tensor in dataset.tensors for file in tensor.header_files}
    change_times = [get_change_time(file, get_stat) for file in header_files]
    end_time_ns = time.time_ns()
    if any(start_time_ns < change_time_ns <= end_time_ns for change_time_ns in change_times):
        raise ReadError(
            f"{os.path.basename(path)} is being written: try again in a moment.", BEING_WRITTEN
        )
    return indexed


def is_cloud_placeholder(path: str) -> bool:
    return "://" not in path and residency.is_resident([path]) is False


def _open_dataset(file_format: FileFormat, path: str) -> Dataset:
    dataset = registry.open_dataset(file_format, path)
    try:
        with translate_read_errors(path):
            return add_virtual_tensors(dataset)
    except ReadError as error:  # Each image is still served.
        logger.warning("The images of %s cannot be combined. %s", get_display_name(path), error)
        return dataset


def _build_indexed_dataset(
    dataset: Dataset, file_format: FileFormat, file_signature: str, get_stat: StatFunction
) -> IndexedDataset:
    header_signatures = {
        tensor.field: compute_file_signature(tensor.header_files, get_stat)
        for tensor in dataset.tensors
    }
    record = records.build_record(dataset, file_format.name, file_signature)
    return IndexedDataset(dataset, record, header_signatures)
