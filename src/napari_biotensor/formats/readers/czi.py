"""Read Zeiss CZI files as one tensor per scene, with mosaic tiles stitched."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from pylibCZIrw import czi

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.core.metadata.ome_parsing import Channel, parse_color
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.handle_pool import acquire_handle
from napari_biotensor.formats.level_composition import (
    make_absent_error,
    make_frame_level,
    mark_absent_frames,
)
from napari_biotensor.formats.metadata import build_image_metadata, make_calibration, make_window
from napari_biotensor.formats.model import Dataset, PathCheck, StoredLevel, Tensor, squeeze_axes

_AXIS_LABELS = {
    "B": "block", "V": "view", "I": "illumination", "R": "rotation", "H": "phase",
    "T": "t", "C": "c", "Z": "z",
}  # fmt: skip
# The dtype and the sample count of each pixel type.
_PIXEL_TYPES = {
    "Gray8": ("u1", 1), "Gray16": ("u2", 1), "Gray32Float": ("f4", 1),
    "Bgr24": ("u1", 3), "Bgr48": ("u2", 3), "Bgr96Float": ("f4", 3),
}  # fmt: skip
# Decoded tiles are cached because one compressed mosaic tile overlaps several chunks.
_TILE_CACHE_OPTIONS = czi.CacheOptions(max_memory_usage=32 * 2**20)
_MAGIC = b"ZISRAWFILE"


@dataclass
class _CziScene:
    """The subblock directory entries of one scene and one pixel type."""

    # A plane has one coordinate per key of `_AXIS_LABELS`.
    planes: set[Index] = field(default_factory=set)
    # The top, left, height and width of each full-resolution tile.
    tiles: set[tuple[int, int, int, int]] = field(default_factory=set)
    downsample_factors: set[int] = field(default_factory=set)

    @property
    def bounding_box(self) -> Box:
        tiles = np.array(list(self.tiles))
        start = tiles[:, :2].min(axis=0)
        stop = (tiles[:, :2] + tiles[:, 2:]).max(axis=0)
        return grid.make_box(start.tolist(), stop.tolist())

    @property
    def coordinates(self) -> list[list[int]]:
        """The coordinate values of each axis. Only the channel axis can have gaps."""
        return [
            sorted(set(values)) if code == "C" else list(range(min(values), max(values) + 1))
            for code, values in zip(_AXIS_LABELS, zip(*self.planes, strict=True), strict=True)
        ]


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the subblock directory and the XML metadata of the CZI file at `path`."""
    if raw.read_range(path, 0, len(_MAGIC)) != _MAGIC:
        raise ReadError(f"{os.path.basename(path)} is not a CZI file.")
    with closing(_open_reader(path)) as reader:
        scenes = _read_scenes(reader)
        document = ElementTree.fromstring(reader.raw_metadata)
    scene_names = {
        element.get("Index"): element.get("Name")
        for element in document.iterfind(".//S/Scenes/Scene")
    }
    has_multiple_scenes = len({scene_index for scene_index, _ in scenes}) > 1
    has_multiple_pixel_types = len({pixel_type for _, pixel_type in scenes}) > 1
    corners = {key: grid.get_box_start(scene.bounding_box) for key, scene in scenes.items()}
    min_corner = np.min(list(corners.values()), axis=0)
    tensors = []
    for (scene_index, pixel_type), scene in scenes.items():
        field_parts = []
        if has_multiple_scenes:
            field_parts.append(f"scene {scene_index}")
            if name := scene_names.get(str(scene_index)):
                field_parts.append(f"({name})")
        if has_multiple_pixel_types:
            field_parts.append(pixel_type)
        tensor = _build_tensor(path, scene_index, pixel_type, scene)
        top, left = (corners[scene_index, pixel_type] - min_corner).tolist()
        calibration = _parse_calibration(document, {"y": top, "x": left})
        channel_indices = scene.coordinates[list(_AXIS_LABELS).index("C")]
        channels = [_parse_channel(document, index, tensor) for index in channel_indices]
        metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
        tensors.append(replace(tensor, field=" ".join(field_parts), metadata=metadata))
    return Dataset(path, "czi", tuple(tensors))


def _open_reader(path: str) -> Any:
    return czi.CziReader(path, cache_options=_TILE_CACHE_OPTIONS)


def _read_scenes(reader: Any) -> dict[tuple[int | None, str], _CziScene]:
    """Group the subblocks by scene index and pixel type."""
    scenes: dict[tuple[int | None, str], _CziScene] = defaultdict(_CziScene)

    def add_subblock(_: int, subblock: Any) -> bool:
        coordinate = subblock.coordinate.to_dict()
        logical, physical = subblock.logicalRect, subblock.physicalSize
        scene = scenes[coordinate.get("S"), subblock.pixelType.name]
        if (logical.w, logical.h) == (physical.w, physical.h):
            scene.planes.add(tuple(coordinate.get(code, 0) for code in _AXIS_LABELS))
            scene.tiles.add((logical.y, logical.x, logical.h, logical.w))
        # Subblocks at the edge of a pyramid level can be too small to determine the factor.
        elif max(physical.w, physical.h) >= 32:
            factor = max(logical.w, logical.h) / max(physical.w, physical.h)
            scene.downsample_factors.add(round(factor))
        return True

    reader.enumerate_subblocks(add_subblock)
    keys = sorted((key for key in scenes if scenes[key].tiles), key=lambda key: key[0] or 0)
    if not keys:
        raise ValueError("the file has no full-resolution image")
    return {key: scenes[key] for key in keys}


def _build_tensor(path: str, scene_index: int | None, pixel_type: str, scene: _CziScene) -> Tensor:
    if pixel_type not in _PIXEL_TYPES:
        raise ValueError(
            f"pixel type {pixel_type} is not supported; expected one of {', '.join(_PIXEL_TYPES)}"
        )
    dtype_code, sample_count = _PIXEL_TYPES[pixel_type]
    dtype = np.dtype(dtype_code)
    coordinates = scene.coordinates
    bounding_box = scene.bounding_box
    planes = scene.planes
    top, left = grid.get_box_start(bounding_box)
    height, width = grid.get_box_shape(bounding_box)
    tile_shape = max((tile[2:] for tile in scene.tiles), key=min)

    is_absent = [coordinate not in planes for coordinate in product(*coordinates)]

    def make_level(factor: int) -> StoredLevel:
        # libCZI truncates the size times a 32-bit zoom, so that must not be rounded down.
        zoom = float(np.float32(1 / factor))
        if zoom * factor < 1:
            zoom = float(np.nextafter(np.float32(zoom), np.float32(1)))

        def read_plane(index: Index, box: Box) -> Pixels:
            coordinate = tuple(values[i] for values, i in zip(coordinates, index, strict=True))
            if coordinate not in planes:
                raise make_absent_error(path)
            rows, columns = (range(span.start * factor, span.stop * factor) for span in box[:2])
            roi = (left + columns.start, top + rows.start, len(columns), len(rows))
            plane = dict(zip(_AXIS_LABELS, coordinate, strict=True))
            with acquire_handle(_open_reader, path) as reader:
                pixels: Pixels = reader.read(roi, plane, scene_index, zoom, pixel_type)
            # Color samples are stored in BGR order.
            return pixels[..., ::-1][..., box[2]]

        stack_shape = tuple(map(len, coordinates))
        frame_shape = (height // factor, width // factor, sample_count)
        block_shape = grid.clip_chunk_shape((*tile_shape, sample_count), frame_shape)
        level = make_frame_level(stack_shape, frame_shape, dtype, read_plane, block_shape)
        level = mark_absent_frames(level, is_absent, stack_shape)
        return replace(level, factors=(*[1] * len(stack_shape), factor, factor, 1))

    factors = {1} | {factor for factor in scene.downsample_factors if factor <= min(height, width)}
    levels = tuple(map(make_level, sorted(factors)))
    labels = (*_AXIS_LABELS.values(), "y", "x", "s")
    return squeeze_axes(Tensor("", labels, dtype, levels, (path,)))


def _parse_calibration(
    document: Element, offset_pixels: dict[str, int]
) -> dict[str, AxisCalibration]:
    calibration = {
        label: make_calibration(
            document.findtext(f"Metadata/Scaling/Items/Distance[@Id='{label.upper()}']/Value"),
            "m",
            offset_pixels.get(label, 0),
        )
        for label in "zyx"
    }
    interval_xpath = "Metadata/Information/Image/Dimensions/T/Positions/Interval/Increment"
    return {**calibration, "t": make_calibration(document.findtext(interval_xpath), "s")}


def _parse_channel(document: Element, index: int, tensor: Tensor) -> Channel:
    def find_channel_element(section: str) -> Element:
        element = document.find(f"Metadata/{section}/Channels/Channel[{max(index, 0) + 1}]")
        return Element("Channel") if element is None else element

    acquisition = find_channel_element("Information/Image/Dimensions")
    display = find_channel_element("DisplaySetting")
    name = acquisition.get("Name") or display.get("Name") or ""
    if "s" in tensor.dim_labels:
        return Channel(name)
    # Colors are stored as #AARRGGBB.
    color = parse_color((display.findtext("Color") or acquisition.findtext("Color") or "")[-6:])
    window = None
    if tensor.dtype.kind == "u" and (high := display.findtext("High")):
        window = make_window(display.findtext("Low", "0"), high, np.iinfo(tensor.dtype).max)
    is_active = False if display.findtext("IsSelected") == "false" else None
    return Channel(
        name, None if display.findtext("ColorMode") == "None" else color, window, is_active
    )
