"""Write tiled OME-TIFF files, reading the source in batches of tiles."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffWriter

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.metadata import units
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.pyramid import Level
from napari_biotensor.core.transform import Matrix
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.formats.ome_annotation import build_annotation

_TILE_SIZE = 512
_BATCH_BYTES = 32 * 2**20
# Classic TIFF is limited to 4 GiB, and compression can slightly enlarge noisy data.
_MAX_CLASSIC_TIFF_BYTES = 3 * 2**30
# OME lacks these dtypes. They are cast to the nearest supported one, if the cast is lossless.
_FALLBACK_DTYPES = {"bool": "uint8", "float16": "float32", "int64": "int32", "uint64": "uint32"}
# XML 1.0 cannot represent these characters, even as references.
_INVALID_XML_CHARACTER_PATTERN = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# By axis code: the OME size attribute, the OME position attribute, the unit and its OME symbol.
_CALIBRATION_ATTRIBUTES = {
    "X": ("PhysicalSizeX", "PositionX", units.MICROMETER, "µm"),
    "Y": ("PhysicalSizeY", "PositionY", units.MICROMETER, "µm"),
    "Z": ("PhysicalSizeZ", "PositionZ", units.MICROMETER, "µm"),
    "T": ("TimeIncrement", "DeltaT", units.SECOND, "s"),
}


def write_ome_tiff(
    path: Path,
    spec: ImageSpec,
    read_boxes: Callable[[int, Iterable[Box]], Iterable[tuple[Box, Pixels]]],
    reduced_levels: Sequence[Level] = (),
    compression: str = "zlib",
) -> None:
    """Write an image to an OME-TIFF file.

    Parameters
    ----------
    path : Path
        The output file.
    spec : ImageSpec
        The shape, dtype, axes and metadata of level 0.
    read_boxes : callable
        `read_boxes(level_index, boxes)` yields each box with the pixels to write.
    reduced_levels : sequence of Level
        The pyramid levels after level 0.
    compression : str, default "zlib"
        A tifffile compression name.

    Raises
    ------
    InvalidRequestError
        If OME-TIFF cannot represent the axes or the pixel values.
    """
    axis_codes = _get_axis_codes(spec)
    dtype = _get_stored_dtype(spec)
    y_axis = axis_codes.index("Y")
    estimated_bytes = math.prod(spec.shape) * dtype.itemsize * (2 if reduced_levels else 1)
    shapes = [spec.shape, *(level.shape for level in reduced_levels)]
    with TiffWriter(path, bigtiff=estimated_bytes > _MAX_CLASSIC_TIFF_BYTES, ome=True) as tiff:
        for level_index, shape in enumerate(shapes):
            is_reduced = level_index > 0
            # TIFF requires tile sizes that are multiples of 16.
            tile_shape = [
                min(_TILE_SIZE, -(-size // 16) * 16) for size in shape[y_axis : y_axis + 2]
            ]
            tiff.write(
                _iter_tiles(partial(read_boxes, level_index), shape, y_axis, tile_shape, dtype),
                shape=shape,
                dtype=dtype,
                tile=tile_shape,
                photometric="rgb" if "S" in axis_codes else "minisblack",
                compression=compression,
                compressionargs={"level": 1} if compression == "zlib" else None,
                maxworkers=os.cpu_count(),
                buffersize=_BATCH_BYTES,
                subifds=None if is_reduced else len(reduced_levels),
                subfiletype=1 if is_reduced else 0,
                metadata=None if is_reduced else _build_metadata(spec, axis_codes),
            )


def _get_axis_codes(spec: ImageSpec) -> str:
    """Return one OME axis code per axis. Axes without a role get an unused one of Z, T and C."""
    labels, shape = spec.dim_labels, spec.shape
    codes = [(axes.get_role(label) or "").upper() for label in labels]
    for axis, code in zip(axes.get_plane_axes(labels, shape), "YX", strict=False):
        codes[axis] = code
    unused_codes = [code for code in "ZTC" if code not in codes]
    for axis in reversed(range(len(codes))):
        if not codes[axis]:
            codes[axis] = unused_codes.pop(0) if unused_codes else "?"
    axis_codes = "".join(codes)
    plane_codes = "YX" if axes.find_samples_axis(labels, shape) is None else "YXS"
    valid_codes = set(axis_codes) & set(f"TCZ{plane_codes}")
    if not axis_codes.endswith(plane_codes) or len(valid_codes) != len(axis_codes):
        raise InvalidRequestError(
            f"OME-TIFF cannot store the axes ({', '.join(labels)}); it supports up to three axes "
            "followed by y, x and RGB samples: save as .ome.zarr."
        )
    return axis_codes


def list_limitations(spec: ImageSpec) -> list[str]:
    """Return how other programs will misread the file, since they ignore its annotation."""
    axis_codes, dtype = _get_axis_codes(spec), _get_stored_dtype(spec)
    transform = spec.transform.to_standard_units()
    limitations = [
        f"the axis {label!r} as {code}"
        for label, code in zip(spec.dim_labels, axis_codes, strict=True)
        if axes.get_role(label) is None and not axes.is_default_label(label)
    ]
    if dtype != spec.dtype:
        limitations.append(f"the {spec.dtype.name} values as {dtype.name}")
    if any(axis.scale and not axis.unit for axis in transform.axes):
        limitations.append("no pixel size where it has no unit")
    if not np.array_equal(_get_stored_direction(spec, axis_codes), transform.direction_matrix):
        limitations.append("the planes without their flips and rotation")
    return limitations


def _get_stored_dtype(spec: ImageSpec) -> np.dtype[Any]:
    return np.dtype(_FALLBACK_DTYPES.get(spec.dtype.name, spec.dtype))


def _get_stored_direction(spec: ImageSpec, axis_codes: str) -> Matrix:
    """Return the part of the direction that the positions of the planes can express."""
    signs = np.diag(spec.transform.align_with_planes().direction_matrix)
    return np.diag([signs[axis] if code in "TZ" else 1.0 for axis, code in enumerate(axis_codes)])


def _build_metadata(spec: ImageSpec, axis_codes: str) -> dict[str, Any]:
    """Return the `metadata` argument from which tifffile generates the OME-XML."""
    metadata: dict[str, Any] = {"axes": axis_codes, "Name": _to_xml_text(spec.name)}
    stack_shape = spec.shape[: axis_codes.index("Y")]
    plane_attributes: dict[str, list[Any]] = {}
    transform = spec.transform.to_standard_units().align_with_planes()
    signs = np.diag(_get_stored_direction(spec, axis_codes))
    for axis, (code, calibration) in enumerate(zip(axis_codes, transform.axes, strict=True)):
        label = spec.dim_labels[axis]
        is_other_axis = axes.get_role(label) is None and not axes.is_default_label(label)
        if is_other_axis or code not in _CALIBRATION_ATTRIBUTES:
            continue
        size_key, position_key, unit, symbol = _CALIBRATION_ATTRIBUTES[code]
        if calibration.unit != unit or not calibration.scale:
            continue
        metadata |= {size_key: calibration.scale, f"{size_key}Unit": symbol}
        if calibration.offset or signs[axis] < 0:
            if axis < len(stack_shape):
                indices = np.indices(stack_shape)[axis].ravel()
            else:
                indices = np.zeros(math.prod(stack_shape))
            positions = calibration.offset + indices * calibration.scale * signs[axis]
            plane_attributes[position_key] = positions.tolist()
            plane_attributes[f"{position_key}Unit"] = [symbol] * len(indices)
    metadata["MapAnnotation"] = build_annotation(spec, axis_codes, metadata)
    channel_count = spec.shape[axis_codes.index("C")] if "C" in axis_codes else 1
    if len(spec.channels) == channel_count:
        metadata["Channel"] = [_build_channel_attributes(channel) for channel in spec.channels]
    if plane_attributes:
        metadata["Plane"] = plane_attributes
    return metadata


def _build_channel_attributes(channel: Channel) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    if channel.name:
        attributes["Name"] = _to_xml_text(channel.name)
    if channel.color:
        attributes["Color"] = int.from_bytes([*channel.color, 255], signed=True)
    return attributes


def _to_xml_text(text: str) -> str:
    return _INVALID_XML_CHARACTER_PATTERN.sub("\N{REPLACEMENT CHARACTER}", text)


def _iter_tiles(
    read_boxes: Callable[[Iterable[Box]], Iterable[tuple[Box, Pixels]]],
    shape: Shape,
    y_axis: int,
    tile_shape: list[int],
    dtype: np.dtype[Any],
) -> Iterator[Pixels]:
    """Yield the tiles of one level in file order, reading about `_BATCH_BYTES` at a time."""
    height, width = tile_shape
    samples_shape = shape[y_axis + 2 :]
    tile_bytes = height * width * math.prod(samples_shape) * dtype.itemsize
    tiles_per_batch = max(1, _BATCH_BYTES // tile_bytes)
    tiles_per_row = -(-shape[y_axis + 1] // width)
    rows_per_batch = max(1, tiles_per_batch // tiles_per_row)
    batch_shape = (1,) * y_axis + (height * rows_per_batch, width * tiles_per_batch, *samples_shape)
    boxes = (box for _, box in grid.iter_tiles(grid.make_full_box(shape), batch_shape))
    for _, batch in read_boxes(boxes):
        source = batch[(0,) * y_axis]
        pixels = source.astype(dtype, copy=False)
        if source.dtype.itemsize > dtype.itemsize and not np.array_equal(source, pixels):
            raise InvalidRequestError(
                f"OME-TIFF cannot store {source.dtype.name} values outside the range of "
                f"{dtype.name}: save as .ome.zarr."
            )
        for y, x in product(range(0, pixels.shape[0], height), range(0, pixels.shape[1], width)):
            yield pixels[y : y + height, x : x + width]
