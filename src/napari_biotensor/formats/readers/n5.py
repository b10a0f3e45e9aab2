"""Read N5 datasets and multiscale groups, with the metadata of Fiji, Paintera and OpenOrganelle."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box
from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.formats.error_translation import extract_error_message
from napari_biotensor.formats.metadata import build_image_metadata, make_positioned_calibration
from napari_biotensor.formats.model import NOT_SERVED, Dataset, PathCheck, StoredLevel, Tensor
from napari_biotensor.formats.registry import N5_METADATA_FILE

_MAX_GROUP_DEPTH = 16


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the attributes of the N5 container at `path`."""
    skip_reasons: dict[str, str] = {}
    directories: list[str] = []

    def iter_tensors(directory: str, field: str, depth: int) -> Iterator[Tensor]:
        directories.append(directory)
        level_paths = (os.path.join(directory, f"s{index}") for index in count())
        levels = [directory] if _is_array(directory) else list(takewhile(_is_array, level_paths))
        if levels:
            try:
                yield _build_tensor(field, directory, levels)
            except ValueError as error:  # A data type or a compression that tensorstore lacks.
                skip_reasons[field or "the array"] = extract_error_message(error)
        elif depth < _MAX_GROUP_DEPTH:
            with os.scandir(directory) as entries:
                names = sorted(e.name for e in entries if e.is_dir(follow_symlinks=False))
            for name in names:
                child_field = f"{field}/{name}".lstrip("/")
                yield from iter_tensors(os.path.join(directory, name), child_field, depth + 1)

    tensors = tuple(iter_tensors(path, "", 0))
    members = [*directories[1:], *(file for tensor in tensors for file in tensor.header_files)]
    metadata = {NOT_SERVED: skip_reasons} if skip_reasons else {}
    return Dataset(path, "n5", tensors, metadata, tuple(members))


def read_attributes(directory: str) -> Metadata:
    """Return the attributes of a group or a dataset. A group need not have any."""
    file = Path(directory, N5_METADATA_FILE)
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def open_n5_level(directory: str) -> tuple[StoredLevel, np.dtype[Any]]:
    """Open the dataset in `directory`, with its axes reversed to C order."""
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": f"{directory}/"}}
    array = ts.open(spec, read=True, recheck_cached_metadata="open").result().T
    attributes = read_attributes(directory)
    shape, block_shape = tuple(array.shape), tuple(attributes["blockSize"][::-1])

    def list_files(box: Box) -> list[str]:
        indices = product(*grid.get_chunk_ranges(box, block_shape))
        return [os.path.join(directory, *map(str, index[::-1])) for index in indices]

    factors = as_list(attributes.get("downsamplingFactors"))[::-1]
    level = StoredLevel(
        shape,
        grid.clip_chunk_shape(block_shape, shape),
        lambda box: array[box].read().result(),
        list_files,
        tuple(map(float, factors)) if len(factors) == len(shape) else None,
    )
    return level, np.dtype(array.dtype.numpy_dtype)


def _is_array(directory: str) -> bool:
    return "blockSize" in read_attributes(directory)


def _build_tensor(field: str, directory: str, level_directories: list[str]) -> Tensor:
    opened = list(map(open_n5_level, level_directories))
    (base, dtype), group_attributes = opened[0], read_attributes(directory)
    attributes = group_attributes | read_attributes(level_directories[0])
    ndim = len(base.shape)
    labels, calibration = _parse_axes(attributes, ndim)
    # The resolution of a group is that of the undownsampled data, which may not be stored.
    base_factors = np.array(base.factors or [1.0] * ndim)
    if "transform" not in attributes and "resolution" not in read_attributes(level_directories[0]):
        calibration = [
            replace(axis, scale=axis.step * f, offset=axis.offset + axis.step * (f - 1) / 2)
            if f != 1
            else axis
            for axis, f in zip(calibration, base_factors.tolist(), strict=True)
        ]
    levels = []
    for level_directory, (level, level_dtype) in zip(level_directories, opened, strict=True):
        if level_dtype == dtype and len(level.shape) == ndim:
            levels.append(_position_level(level, level_directory, calibration, base_factors))
    metadata = build_image_metadata(labels, dict(zip(labels, calibration, strict=True)))
    files = (
        os.path.join(d, N5_METADATA_FILE) for d in dict.fromkeys([*level_directories, directory])
    )
    return Tensor(
        field, labels, dtype, tuple(levels), tuple(files), tuple(level_directories), metadata
    )


def _position_level(
    level: StoredLevel, directory: str, base_axes: list[AxisCalibration], base_factors: Any
) -> StoredLevel:
    attributes = read_attributes(directory)
    if "transform" not in attributes:
        return replace(
            level, factors=level.factors and tuple((level.factors / base_factors).tolist())
        )
    pairs = list(zip(_parse_axes(attributes, len(level.shape))[1], base_axes, strict=True))
    return replace(
        level,
        factors=tuple(round(axis.step / base.step, 9) for axis, base in pairs),
        origin=tuple(round((axis.offset - base.offset) / base.step, 9) for axis, base in pairs),
    )


def _parse_axes(attributes: Metadata, ndim: int) -> tuple[tuple[str, ...], list[AxisCalibration]]:
    """Return the labels and the calibration in C order. Only "transform" has that order."""
    transform = attributes.get("transform")
    if isinstance(transform, dict):
        order = -1 if transform.get("ordering") == "F" else 1
        keys = ("axes", "scale", "units", "translate")
        names, steps, unit_names, offsets = (as_list(transform.get(key))[::order] for key in keys)
    else:
        resolution = attributes.get("pixelResolution", attributes.get("resolution"))
        steps = as_list(get_nested(resolution, "dimensions") or resolution)[::-1]
        unit = get_nested(resolution, "unit") or attributes.get("units") or attributes.get("unit")
        unit_names = as_list(unit)[::-1] or [unit] * ndim
        names, offsets = (as_list(attributes.get(key))[::-1] for key in ("axes", "offset"))
    labels = tuple(map(as_text, names))
    if len(set(labels)) != ndim or not all(labels):
        spatial_ndim = min(len(steps), ndim) if len(steps) in (2, 3) else 0
        labels = (*axes.make_default_labels(ndim - spatial_ndim), *"zyx"[3 - spatial_ndim :])
    calibration = [
        make_positioned_calibration(
            get_nested(steps, axis),
            as_text(get_nested(unit_names, axis)),
            get_nested(offsets, axis),
        )
        for axis in range(-ndim, 0)
    ]
    return labels, calibration
