"""Assemble the instances of a DICOM whole slide into one tensor with its levels."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydicom import uid

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.pyramid import matches_factors
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import blocks as block_io
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.level_composition import make_frame_level
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    make_calibration_from_positions,
    make_positioned_calibration,
)
from napari_biotensor.formats.model import (
    Dataset,
    FormerLayout,
    StoredBlocks,
    StoredLevel,
    Tensor,
    Version1View,
    squeeze_axes,
)
from napari_biotensor.formats.readers.dicom.file import DicomFile
from napari_biotensor.formats.readers.dicom.slide_header import SlideInstance
from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

# libjpeg's code for the color space of the compressed samples, by photometric interpretation.
_JPEG_COLOR_SPACES = {"MONOCHROME2": 1, "RGB": 2, "YBR_FULL": 3, "YBR_FULL_422": 3}

_Instance = tuple[DicomFile, SlideInstance]


def build_slide_dataset(files: Sequence[DicomFile]) -> Dataset:
    """Return the slide whose instances are `files`. Label and overview images are not served."""
    for file in files:  # A missing level or part would look like a smaller or an empty slide.
        if file.is_truncated:
            raise raw.make_truncation_error(file.path)
    instances = [(file, file.slide) for file in files if file.slide]
    level_instances = [entry for entry in instances if entry[1].flavor == "VOLUME"] or instances[:1]
    if len({slide.pyramid_uid for _, slide in level_instances} - {""}) > 1:
        raise ReadError("This series has several pyramids: put each in a folder of its own.")
    groups = defaultdict(list)
    for file, slide in level_instances:
        groups[slide.matrix_shape].append((file, slide))
    base, *others = sorted(groups.values(), key=lambda group: -math.prod(group[0][1].matrix_shape))
    first, slide = base[0]
    paths = dict(entry for _, other in base for entry in other.optical_paths)
    depths = list(dict.fromkeys(depth for _, other in base for depth in _get_depth_keys(other)))
    depths.sort()
    levels = [_make_level(base, list(paths), depths)]
    for group in others:
        if level := _make_reduced_level(group, base, list(paths), depths):
            levels.append(level)
    all_paths = tuple(file.path for group in groups.values() for file, _ in group)
    labels = ("c", "z", "y", "x", "s")
    tensor = squeeze_axes(Tensor("", labels, first.dtype, tuple(levels), all_paths))
    spacing = first.frames[0].spacing or (0, 0)
    calibration = {
        label: make_positioned_calibration(step, "mm", position)
        for label, step, position in zip("yx", spacing, slide.origin, strict=False)
    }
    if np.isfinite(slide.depths).all():
        calibration["z"] = make_calibration_from_positions(depths, "um")
    channels = [
        Channel(description or (name if len(paths) > 1 else ""))
        for name, description in paths.items()
    ]
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
    metadata["dicom_slide"] = dict(first.metadata)
    tensor = replace(
        tensor,
        has_unsafe_codec=any(
            file.transfer_syntax.is_encapsulated and not level.blocks
            for file, _ in level_instances
            for level in levels
        ),
        version_1=Version1View(
            False, _get_former_layout(first, slide, levels[0], list(paths), depths)
        ),
    )
    members = tuple(file.path for file in files if file is not first)
    return Dataset(first.path, "dicom", (tensor,), metadata, members, first.description)


def _get_depth_keys(slide: SlideInstance) -> list[float]:
    """Return the depths of the focal planes, or their indices if the spacing is not stated."""
    return [index if math.isnan(depth) else depth for index, depth in enumerate(slide.depths)]


def _locate_tiles(slide: SlideInstance, path_names: list[str], depths: list[float]) -> Pixels:
    """Return `slide.tiles` with the path and depth indices of the entire slide, one row each."""
    path_indices = np.array([path_names.index(name) for name, _ in slide.optical_paths])
    depth_indices = np.array([depths.index(depth) for depth in _get_depth_keys(slide)])
    paths, planes, rows, columns = slide.tiles.T
    return np.array([path_indices[paths], depth_indices[planes], rows, columns])


def _make_reduced_level(
    group: list[_Instance], base: list[_Instance], path_names: list[str], depths: list[float]
) -> StoredLevel | None:
    """Return the level of `group`, or None unless it has the same planes as the base level."""
    (file, slide), (base_file, base_slide) = group[0], base[0]
    names = {name for _, other in group for name, _ in other.optical_paths}
    level_depths = sorted({depth for _, other in group for depth in _get_depth_keys(other)})
    has_same_pixels = (file.shape[-1], file.dtype) == (base_file.shape[-1], base_file.dtype)
    if names != set(path_names) or len(level_depths) != len(depths) or not has_same_pixels:
        return None
    level = _make_level(group, path_names, level_depths)
    spacing, base_spacing = file.frames[0].spacing, base_file.frames[0].spacing
    if len(spacing) == len(base_spacing) == 2 and min(base_spacing) > 0:
        factors = np.round(np.divide(spacing, base_spacing), 4).tolist()
        if matches_factors(slide.matrix_shape, factors, base_slide.matrix_shape):
            return replace(level, factors=(1, 1, *factors, 1))
    return level


def _make_level(group: list[_Instance], path_names: list[str], depths: list[float]) -> StoredLevel:
    first, slide = group[0]
    tile_shape, frame_shape = first.shape, (*slide.matrix_shape, first.shape[-1])
    stack_shape = (len(path_names), len(depths))
    # The index in `group` and the frame index of each tile; -1 if no file has it.
    frames = np.full((*stack_shape, *grid.ceil_div(frame_shape, tile_shape)[:2], 2), -1, np.int32)
    is_full = all(other.is_full for _, other in group)
    for file_index, (_, other) in enumerate(group):
        tiles = tuple(_locate_tiles(other, path_names, depths))
        frames[*tiles, 0], frames[*tiles, 1] = file_index, np.arange(len(other.tiles))
    # The background of a bright-field slide is white.
    fill_value = np.iinfo(first.dtype).max if tile_shape[-1] == 3 else 0

    def find_frame(tile_index: Sequence[int]) -> tuple[DicomFile, int] | None:
        """Return the file and the frame index of a tile, or None if it was not scanned."""
        file_index, frame_index = frames[*tile_index].tolist()
        if file_index < 0 and is_full:
            name = os.path.basename(first.path)
            raise ReadError(f"A file of the slide {name}, which has this region, is missing.")
        return None if file_index < 0 else (group[file_index][0], frame_index)

    def read_plane(index: Index, box: Box) -> Pixels:
        pixels = np.full(grid.get_box_shape(box), fill_value, first.dtype)
        for tile_index, overlap in grid.iter_tiles(box, tile_shape):
            if frame := find_frame((*index, *tile_index[:2])):
                file, frame_index = frame
                tile = file.read_frame(frame_index)
                corner = np.multiply(tile_index, tile_shape).tolist()
                target = grid.to_relative_box(overlap, grid.get_box_start(box))
                pixels[target] = tile[grid.to_relative_box(overlap, corner)]
        return pixels

    def read_block(box: Box) -> bytes:
        index = np.floor_divide(grid.get_box_start(box), (1, 1, *tile_shape))[:4]
        if (frame := find_frame(index.tolist())) is None:
            return b""
        file, frame_index = frame
        if not (file.fragments and (content := file.fragments.read_frame(frame_index))):
            raise raw.make_truncation_error(file.path)
        return content

    block_shape = grid.clip_chunk_shape(tile_shape, frame_shape)
    level = make_frame_level(stack_shape, frame_shape, first.dtype, read_plane, block_shape)
    color_spaces = {_find_jpeg_color_space(file) for file, _ in group}
    if len(color_spaces) > 1 or (color_space := color_spaces.pop()) is None:
        return level
    encoding = BlockEncoding(
        codec=codecs.JPEG,
        dtype=first.dtype.str,
        fill_value=bytes([fill_value]),
        row_length=math.prod(tile_shape[1:]),
        color_space=color_space,
        output_color_space=min(color_space, _JPEG_COLOR_SPACES["RGB"]),
    )
    blocks = StoredBlocks((1, 1, *tile_shape), encoding, lambda boxes: list(map(read_block, boxes)))
    read_box = partial(block_io.read_box, blocks, level.shape, first.dtype)
    return replace(level, blocks=blocks, read_box=read_box)


def _find_jpeg_color_space(file: DicomFile) -> int | None:
    """Return the color space of the tiles if they are JPEG, which is sent as it is stored."""
    is_jpeg = file.transfer_syntax == uid.JPEGBaseline8Bit and file.fragments
    if not is_jpeg or not file.fragments or not (first_tile := file.fragments.read_frame(0)):
        return None
    color_space = _JPEG_COLOR_SPACES.get(file.metadata["PhotometricInterpretation"])
    # A JFIF marker means YCbCr, whatever the header says.
    is_jfif = color_space == _JPEG_COLOR_SPACES["RGB"] and first_tile[6:10] == b"JFIF"
    return _JPEG_COLOR_SPACES["YBR_FULL"] if is_jfif else color_space


def _get_former_layout(
    file: DicomFile,
    slide: SlideInstance,
    level: StoredLevel,
    path_names: list[str],
    depths: list[float],
) -> FormerLayout:
    """Version 1 served the tiles of each instance as a stack of pages."""
    former_shape = (len(slide.tiles), *file.shape)
    former_axes = [axis for axis, size in enumerate(former_shape) if size > 1 or axis in (1, 2)]
    new_axes = [axis for axis, size in enumerate(level.shape) if size > 1 or axis in (2, 3)]

    def map_indices(indices: Pixels) -> Pixels:
        page, y, x, sample = (
            indices[former_axes.index(axis)] if axis in former_axes else 0 * indices[0]
            for axis in range(4)
        )
        path, plane, row, column = _locate_tiles(slide, path_names, depths)[:, page]
        height, width, _ = file.shape
        return np.array([path, plane, row * height + y, column * width + x, sample])[new_axes]

    labels = tuple(("page", "y", "x", "s")[axis] for axis in former_axes)
    return FormerLayout(labels, tuple(former_shape[axis] for axis in former_axes), map_indices)
