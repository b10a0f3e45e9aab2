"""Read HDF5 files as one tensor per numeric dataset, with ilastik, vigra and Fiji axis tags."""

import json
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from napari_biotensor.core import axes
from napari_biotensor.core.dtypes import PIXEL_KINDS
from napari_biotensor.core.metadata.coercion import as_text, get_nested
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.metadata import build_image_metadata, make_calibration
from napari_biotensor.formats.model import NOT_SERVED, Dataset, PathCheck, Tensor
from napari_biotensor.formats.readers.hdf5.links import (
    Hdf5LinkResolver,
    decode_attribute,
    make_hdf5_level,
)


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the group hierarchy of the HDF5 file at `path`."""
    skip_reasons: dict[str, str] = {}
    with Hdf5LinkResolver(check_paths) as resolver:
        root = resolver.open_file(path)
        tensors = tuple(_iter_tensors(resolver, path, root, "", {root.id}, skip_reasons))
    # Linked files are not members: they remain separate sources, since they may contain more data.
    return Dataset(path, "hdf5", tensors, {NOT_SERVED: skip_reasons} if skip_reasons else {})


def _iter_tensors(
    resolver: Hdf5LinkResolver,
    path: str,
    group: Any,
    prefix: str,
    visited_ids: set[Any],
    skip_reasons: dict[str, str],
) -> Iterator[Tensor]:
    """Yield the tensors under `group` recursively, and add unreadable nodes to `skip_reasons`."""
    for name in group:
        # The target of a soft link is listed under its original name.
        if isinstance(group.get(name, getlink=True), h5py.SoftLink):
            continue
        field = prefix + name
        try:
            node = resolver.resolve_node(group, name)
            if isinstance(node, h5py.Dataset):
                header_files = tuple(sorted({path, *resolver.find_source_files(node)}))
                yield _build_tensor(field, node, header_files)
            elif isinstance(node, h5py.Group) and node.id not in visited_ids:
                visited_ids.add(node.id)
                yield from _iter_tensors(
                    resolver, path, node, f"{field}/", visited_ids, skip_reasons
                )
        except ReadError as error:
            skip_reasons[field] = str(error)


def _build_tensor(field: str, dataset: Any, header_files: tuple[str, ...]) -> Tensor:
    if dataset.dtype.kind not in PIXEL_KINDS or not dataset.size:
        raise ReadError("The dataset is empty or not numeric.")
    axis_tags = get_nested(_read_json_attribute(dataset, "axistags"), "axes")
    element_sizes = np.ravel(dataset.attrs.get("element_size_um", ()))
    labels = _get_dim_labels(dataset, axis_tags, len(element_sizes))
    axis_units = _read_json_attribute(dataset, "axis_units")
    calibration = {
        label: make_calibration(
            get_nested(axis_tags, axis, "resolution"), as_text(get_nested(axis_units, label))
        )
        for axis, label in enumerate(labels)
    }
    # `element_size_um` is in z, y, x order, regardless of the dataset's axis order.
    sizes_by_role = dict(zip("xyz", element_sizes[::-1], strict=False))
    for label in labels:
        size = sizes_by_role.get(axes.get_role(label) or "")
        if size and not calibration[label].unit:
            calibration[label] = make_calibration(size, "um")
    metadata = build_image_metadata(labels, calibration) if labels else {}
    # Drop the member names that h5py attaches to an enum dtype.
    dtype = np.dtype(dataset.dtype.str)
    level = make_hdf5_level(dataset)
    return Tensor(field, labels, dtype, (level,), header_files, metadata=metadata)


def _get_dim_labels(dataset: Any, axis_tags: Any, calibrated_ndim: int) -> tuple[str, ...]:
    ndim = dataset.ndim
    tag_labels = []
    if isinstance(axis_tags, list):
        tag_labels = [as_text(get_nested(tag, "key")) for tag in axis_tags]
    hdf5_labels = list(map(decode_attribute, np.ravel(dataset.attrs.get("DIMENSION_LABELS", ()))))
    for labels in (tag_labels, hdf5_labels):
        if len(set(labels)) == len(labels) == ndim and all(labels):
            return tuple(labels)
    # Fiji's HDF5 plugin writes no axis labels, but stores the spatial axes last.
    spatial_ndim = min(calibrated_ndim, ndim, 3) if calibrated_ndim > 1 else 0
    return (*axes.make_default_labels(ndim - spatial_ndim), *"zyx"[3 - spatial_ndim :])


def _read_json_attribute(dataset: Any, name: str) -> Any:
    try:
        return json.loads(decode_attribute(dataset.attrs.get(name, "null")))
    except ValueError:
        return None
