"""Read Imaris 5.5 files: HDF5 with one padded volume per level, time point and channel."""

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import count, takewhile
from typing import Any

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.level_composition import make_frame_level
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    make_calibration,
    make_calibration_from_positions,
    make_color,
    make_window,
)
from napari_biotensor.formats.model import Dataset, PathCheck, StoredLevel, Tensor, squeeze_axes
from napari_biotensor.formats.readers.hdf5.links import (
    Hdf5LinkResolver,
    decode_attribute,
    make_hdf5_level,
)


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the structure of the Imaris file at `path`, with one tensor per image."""
    with Hdf5LinkResolver(check_paths) as resolver:
        root = resolver.open_file(path)
        suffixes = list(takewhile(lambda suffix: f"DataSet{suffix}" in root, _iter_suffixes()))
        if not suffixes:
            raise ReadError(f"{os.path.basename(path)} is an HDF5 file, but not an Imaris file.")
        tensors = []
        for index, suffix in enumerate(suffixes):
            field = f"image {index}" if len(suffixes) > 1 else ""
            tensors.append(replace(_build_tensor(resolver, path, suffix), field=field))
    return Dataset(path, "imaris", tuple(tensors))


def _iter_suffixes() -> Iterator[str]:
    """Yield the group name suffixes of consecutive images: "", "1", "2" and so on."""
    return (str(index) if index else "" for index in count())


def _build_tensor(resolver: Hdf5LinkResolver, path: str, suffix: str) -> Tensor:
    root = resolver.open_file(path)
    image_group = resolver.resolve_node(root, f"DataSet{suffix}")
    level_groups = [
        resolver.resolve_node(image_group, name)
        for name in _list_indexed_names(image_group, "ResolutionLevel")
    ]
    time_group = resolver.resolve_node(level_groups[0], "TimePoint 0")
    time_count = len(_list_indexed_names(level_groups[0], "TimePoint"))
    channel_count = len(_list_indexed_names(time_group, "Channel"))
    dtype = resolver.resolve_node(time_group, "Channel 0/Data").dtype
    header_files = {path}
    levels = tuple(
        _make_level(resolver, group, (time_count, channel_count), dtype, header_files)
        for group in level_groups
    )
    tensor = squeeze_axes(Tensor("", tuple("tczyx"), dtype, levels, tuple(sorted(header_files))))

    def read_info_attributes(name: str) -> dict[str, str]:
        try:
            attributes = resolver.resolve_node(root, f"DataSetInfo{suffix}/{name}").attrs
        except ReadError:
            return {}
        return {key: decode_attribute(value) for key, value in attributes.items()}

    calibration = _parse_spatial_calibration(read_info_attributes("Image"), levels[0].shape[2:])
    calibration["t"] = _parse_time_calibration(read_info_attributes("TimeInfo"), time_count)
    channels = [_parse_channel(read_info_attributes(f"Channel {i}")) for i in range(channel_count)]
    return replace(tensor, metadata=build_image_metadata(tensor.dim_labels, calibration, channels))


def _list_indexed_names(group: Any, prefix: str) -> list[str]:
    """Return the names "`prefix` 0", "`prefix` 1" and so on, until one is not in `group`."""
    return list(takewhile(lambda name: name in group, (f"{prefix} {i}" for i in count())))


def _make_level(
    resolver: Hdf5LinkResolver,
    level_group: Any,
    stack_shape: Shape,
    dtype: np.dtype[Any],
    header_files: set[str],
) -> StoredLevel:
    """Return the level in `level_group` without padding, and add its files to `header_files`."""
    attributes = resolver.resolve_node(level_group, "TimePoint 0/Channel 0").attrs
    shape = tuple(int(decode_attribute(attributes[f"ImageSize{axis}"])) for axis in "ZYX")
    volumes = {}
    for t, c in np.ndindex(*stack_shape):
        dataset = resolver.resolve_node(level_group, f"TimePoint {t}/Channel {c}/Data")
        header_files.update(resolver.find_source_files(dataset))
        if grid.clip_chunk_shape(shape, dataset.shape) != shape:
            raise ValueError(f"a volume has shape {dataset.shape}; expected at least {shape}")
        volumes[t, c] = make_hdf5_level(dataset, shape)

    def read_volume(index: Index, box: Box) -> Pixels:
        return volumes[index[0], index[1]].read_box(box)

    return make_frame_level(stack_shape, shape, dtype, read_volume, volumes[0, 0].block_shape)


def _parse_spatial_calibration(
    attributes: dict[str, str], shape: Shape
) -> dict[str, AxisCalibration]:
    """Parse `ExtMin` and `ExtMax`: the outer faces of the volume, indexed in x, y, z order."""
    calibration = {}
    unit = attributes.get("Unit") or "um"
    for axis, (label, size) in enumerate(zip("xyz", shape[::-1], strict=True)):
        low = parse_float(attributes.get(f"ExtMin{axis}"))
        high = parse_float(attributes.get(f"ExtMax{axis}"))
        if low is not None and high is not None and high > low:
            step = (high - low) / size
            calibration[label] = make_calibration(step, unit, low / step + 0.5)
    return calibration


def _parse_time_calibration(attributes: dict[str, str], time_count: int) -> AxisCalibration:
    try:
        times = [datetime.fromisoformat(attributes[f"TimePoint{i + 1}"]) for i in range(time_count)]
    except (KeyError, ValueError):
        return AxisCalibration()
    elapsed_seconds = [(time - times[0]).total_seconds() for time in times]
    return make_calibration_from_positions(elapsed_seconds, "s")


def _parse_channel(attributes: dict[str, str]) -> Channel:
    name = attributes.get("Name", "")
    low, _, high = attributes.get("ColorRange", "").strip().partition(" ")
    return Channel(
        "" if name == "(name not specified)" else name,
        make_color(attributes.get("Color", "").split(), scale=255),
        make_window(low, high),
    )
