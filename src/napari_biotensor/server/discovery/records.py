"""The record that a scan produces for each source."""

import json
import os
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from napari_biotensor.core import axes
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.label_sets import get_label_set_layout
from napari_biotensor.core.metadata.ome_parsing import parse_image_name
from napari_biotensor.core.metadata.units import MICROMETER
from napari_biotensor.formats.model import Dataset, Tensor
from napari_biotensor.server.discovery.fingerprints import Fingerprint, compute_fingerprint
from napari_biotensor.server.tensors.file_times import compute_file_signature

# The values of `unresolved_reason`.
FAILED = "failed"
NEEDS_RECALL = "needs_recall"
# Longer metadata is omitted from the catalog, which holds the rows of all sources in memory.
MAX_CATALOG_METADATA_CHARACTERS = 64 * 2**10


@dataclass(frozen=True, slots=True)
class SourceRecord:
    """The files and tensors of a source, or the reason that it is unresolved."""

    path: str
    format_name: str
    source_type: str
    # The signature of `path` and `members` at the time of indexing.
    file_signature: str
    fingerprint: Fingerprint
    indexed_at: float
    members: list[str]
    # Each has the keys field, dim_labels, shape, dtype, name and pixel_size. One whose axes have
    # changed since version 1 also has former_label_shape, one with annotations in its file has
    # roi_counts, and a virtual one has is_virtual.
    tensors: list[dict[str, Any]]
    metadata_json: str | None = None
    unresolved_reason: str | None = None
    unresolved_error: str | None = None
    # Whether its pixels are read in a worker process.
    is_isolated: bool = False
    # Whether it has crashed or hung its library. Only a change or the user's retry clears that.
    is_quarantined: bool = False
    display_name: str = ""
    # The size of its files. None for a directory, which would have to be traversed.
    file_bytes: int | None = None

    @property
    def is_remote(self) -> bool:
        return "://" in self.path

    @property
    def file_tensors(self) -> list[dict[str, Any]]:
        """The entries of `tensors` that are not virtual, and which precede those that are."""
        return [tensor for tensor in self.tensors if "is_virtual" not in tensor]

    def is_outdated(self) -> bool:
        """Return whether the source is local and its files have changed since indexing."""
        return (
            not self.is_remote
            and compute_file_signature([self.path, *self.members]) != self.file_signature
        )

    def with_error(self, message: str, *, is_quarantined: bool = False) -> "SourceRecord":
        """Return the record of the same files as a failed source."""
        return replace(
            self,
            tensors=[],
            unresolved_reason=FAILED,
            unresolved_error=message,
            is_quarantined=is_quarantined,
        )


def build_record(dataset: Dataset, format_name: str, file_signature: str) -> SourceRecord:
    """Build the record of a dataset that was opened successfully."""
    tensors = [
        {
            "field": tensor.field,
            "dim_labels": list(tensor.dim_labels),
            "shape": list(tensor.shape),
            "dtype": to_native_dtype(tensor.dtype).str,
            "name": parse_image_name(dataset.metadata | tensor.metadata, tensor.field) or None,
            "pixel_size": _get_pixel_size(dataset, tensor),
        }
        | _describe_former_layout(tensor)
        | (
            {"roi_counts": dict(Counter(roi.set_name for roi in tensor.rois))}
            if tensor.rois
            else {}
        )
        | ({"is_virtual": True} if tensor.is_virtual else {})
        for tensor in dataset.tensors
    ]
    metadata_json = json.dumps(dataset.metadata)
    is_within_limit = len(metadata_json) <= MAX_CATALOG_METADATA_CHARACTERS
    return SourceRecord(
        path=dataset.path,
        format_name=format_name,
        source_type=dataset.source_type,
        file_signature=file_signature,
        fingerprint=compute_fingerprint(dataset.path, dataset.tensors[0]),
        indexed_at=time.time(),
        members=list(dataset.members),
        tensors=tensors,
        metadata_json=metadata_json if dataset.metadata and is_within_limit else None,
        is_isolated=any(tensor.has_unsafe_codec for tensor in dataset.tensors),
        display_name=dataset.display_name,
        file_bytes=_sum_file_sizes({dataset.path, *dataset.members}),
    )


def _get_pixel_size(dataset: Dataset, tensor: Tensor) -> float | None:
    """Return the width of a pixel in micrometers, if it is known."""
    x_axis = axes.find_axis("x", tensor.dim_labels)
    if x_axis is None:
        return None
    standard_axis = dataset.get_transform(tensor).axes[x_axis].to_standard_units()
    return standard_axis.scale if standard_axis and standard_axis.unit == MICROMETER else None


def _sum_file_sizes(paths: Collection[str]) -> int | None:
    try:
        return None if any(map(os.path.isdir, paths)) else sum(map(os.path.getsize, paths))
    except OSError:  # A URL, or a missing member.
        return None


def _describe_former_layout(tensor: Tensor) -> dict[str, Any]:
    layout = tensor.version_1 and tensor.version_1.layout
    if not layout:
        return {}
    return {"former_label_shape": list(get_label_set_layout(layout.dim_labels, layout.shape)[1])}


def build_unopened_record(path: str, format_name: str) -> SourceRecord:
    """Build the record of a cloud placeholder, from its file attributes only."""
    return SourceRecord(
        path=path,
        format_name=format_name,
        source_type=format_name,
        file_signature=compute_file_signature([path]),
        fingerprint=compute_fingerprint(path, None),
        indexed_at=time.time(),
        members=[],
        tensors=[],
        unresolved_reason=NEEDS_RECALL,
    )
