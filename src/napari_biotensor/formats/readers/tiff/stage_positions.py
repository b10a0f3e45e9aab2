"""The positions of the tiles and stage positions of an NDTiff acquisition."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPageSeries, read_ndtiff_index

from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.formats.model import Tensor, TileGrid
from napari_biotensor.formats.readers.tiff.vendors import NDTIFF_INDEX_NAME

# tifffile's axis codes. Its `dims` differ between versions.
_ROW, _COLUMN = "K", "J"
_POSITION_KEYS = ("{}Position_um_Intended", "{}PositionUm")


def add_tile_grids(tensors: Sequence[Tensor], tiff: TiffFile) -> list[Tensor]:
    """Return the tensors of an NDTiff dataset, one for each position, with their `tiles`."""
    series = tiff.series[0]
    summary = get_nested(tiff.micromanager_metadata, "Summary") or {}
    sizes = dict(zip(series.axes, series.shape, strict=True))
    if sizes.get(_ROW, 1) * sizes.get(_COLUMN, 1) > 1:
        return [replace(tensor, tiles=_build_grid(series, summary)) for tensor in tensors]
    offsets = _read_position_offsets(tiff, summary) if len(tensors) > 1 else []
    if len(offsets) != len(tensors):
        return list(tensors)
    return [
        replace(t, tiles=TileGrid((), (offset,)))
        for t, offset in zip(tensors, offsets, strict=True)
    ]


def _build_grid(series: TiffPageSeries, summary: dict[str, object]) -> TileGrid | None:
    overlaps = [parse_float(summary.get(f"GridPixelOverlap{axis}")) for axis in "YX"]
    if None in overlaps:
        return None
    pitch = np.subtract(series.keyframe.shape[:2], np.array(overlaps, float))
    axes = [
        (code, size)
        for code, size in zip(series.axes, series.shape, strict=True)
        if code in (_ROW, _COLUMN) and size > 1
    ]
    offsets = []
    for index in np.ndindex(*(size for _, size in axes)):
        coordinates = dict(zip((code for code, _ in axes), index, strict=True))
        y, x = pitch * (coordinates.get(_ROW, 0), coordinates.get(_COLUMN, 0))
        offsets.append((float(y), float(x)))
    return TileGrid(tuple(code for code, _ in axes), tuple(offsets))


def _read_position_offsets(
    tiff: TiffFile, summary: dict[str, object]
) -> list[tuple[float, float] | None]:
    """Return each position in pixels, through the camera's affine transform; [] without one."""
    values = [parse_float(v) or 0.0 for v in as_text(summary.get("AffineTransform")).split("_")]
    # In column-major order, from the camera's x and y in pixels to the stage's in micrometers.
    matrix = np.reshape(values, (2, 2)).T if len(values) == 4 else np.zeros((2, 2))
    if not np.linalg.det(matrix):
        return []
    directory = tiff.filehandle.dirname
    # Like the axis, this is in the order of numbers, or else of each name's first plane.
    entries_by_position: dict[Any, Any] = {}
    for entry in read_ndtiff_index(os.path.join(directory, NDTIFF_INDEX_NAME)):
        entries_by_position.setdefault(entry[0].get("position"), entry)
    is_numbered = all(isinstance(position, int) for position in entries_by_position)
    offsets: list[tuple[float, float] | None] = []
    for position in sorted(entries_by_position) if is_numbered else entries_by_position:
        _, name, *_, start, size, _ = entries_by_position[position]
        stage_position = _read_position(
            os.path.join(directory, os.path.basename(name)), start, size
        )
        x, y = np.linalg.solve(matrix, stage_position or (0, 0)).tolist()
        offsets.append((y, x) if stage_position else None)
    return offsets


def _read_position(path: str, start: int, size: int) -> list[float] | None:
    """Return the stage's x and y from a plane's metadata, which is `size` bytes at `start`."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        file.seek(start)
        metadata = json.loads(file.read(size))
        for key in _POSITION_KEYS:
            x, y = (parse_float(get_nested(metadata, key.format(axis))) for axis in "XY")
            if x is not None and y is not None:
                return [x, y]
    return None
