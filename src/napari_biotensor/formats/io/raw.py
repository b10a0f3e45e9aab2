"""Read boxes from uncompressed arrays in a file, without keeping the file open.

This uses `read` calls because a memory map crashes the process if the file is truncated.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from gzip import GzipFile
from itertools import product
from typing import IO, Any

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import StoredLevel

# Takes an offset and a size, and returns exactly that many bytes.
ByteFetcher = Callable[[int, int], bytes]

# Reading and discarding up to this many bytes is cheaper than an additional call.
_MAX_GAP_BYTES = 16_384
# The size limit of one call, unless the range has no gaps.
_MAX_RUN_BYTES = 32 * 2**20
# Rows up to this size are never split, since reading part of a row is no cheaper.
_MAX_UNSPLIT_ROW_BYTES = 8192


def make_level(
    path: str,
    offset: int,
    dtype: np.dtype[Any],
    shape: Shape,
    strides: Sequence[int] | None = None,
) -> StoredLevel:
    """Return a level for the array at byte `offset`. `strides` is in bytes; C order by default."""
    byte_strides = strides or get_c_strides(shape, dtype.itemsize)
    if min([offset, *shape, *byte_strides]) < 0:
        raise ValueError(
            f"the header has a negative value in offset={offset}, shape={shape} or "
            f"strides={tuple(byte_strides)}"
        )
    last_offset = sum((size - 1) * stride for size, stride in zip(shape, byte_strides, strict=True))
    if math.prod(shape):
        check_file_size(path, offset + last_offset + dtype.itemsize)

    def read_file_box(box: Box) -> Pixels:
        with open(path, "rb") as file:
            return read_box(partial(read_at, file), offset, dtype, byte_strides, box)

    return StoredLevel(shape, get_block_shape(shape, byte_strides), read_file_box)


def read_box(
    fetch_bytes: ByteFetcher, offset: int, dtype: np.dtype[Any], strides: Sequence[int], box: Box
) -> Pixels:
    """Read `box` from the array at byte `offset`, with one `fetch_bytes` call per run.

    A run is a byte range that spans the axes with the smallest strides.
    """
    shape = grid.get_box_shape(box)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    run_shape = [1] * len(box)
    run_bytes = dtype.itemsize
    for axis in sorted(range(len(box)), key=strides.__getitem__):
        gap_bytes = strides[axis] - run_bytes
        extended_bytes = run_bytes + (shape[axis] - 1) * strides[axis]
        if shape[axis] > 1 and (
            gap_bytes > _MAX_GAP_BYTES or (gap_bytes > 0 and extended_bytes > _MAX_RUN_BYTES)
        ):
            break
        run_shape[axis] = shape[axis]
        run_bytes = extended_bytes
    start = offset + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
    if tuple(run_shape) == shape:
        return np.ndarray(run_shape, dtype, fetch_bytes(start, run_bytes), strides=strides).copy()
    pixels = np.empty(shape, dtype)
    run_starts = [range(0, size, step) for size, step in zip(shape, run_shape, strict=True)]
    for corner in product(*run_starts):
        run_offset = start + sum(i * stride for i, stride in zip(corner, strides, strict=True))
        target = tuple(slice(i, i + size) for i, size in zip(corner, run_shape, strict=True))
        data = fetch_bytes(run_offset, run_bytes)
        pixels[target] = np.ndarray(run_shape, dtype, data, strides=strides)
    return pixels


def get_block_shape(shape: Shape, strides: Sequence[int]) -> Shape:
    """Return a block shape that covers a short row, including any interleaved samples."""
    block_shape = [1] * len(shape)
    non_singleton_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in sorted(non_singleton_axes, key=strides.__getitem__):
        if shape[axis] * strides[axis] > _MAX_UNSPLIT_ROW_BYTES:
            break
        block_shape[axis] = shape[axis]
        if shape[axis] > 4:  # A pixel has at most 4 samples, so this axis is the row.
            break
    return tuple(block_shape)


def get_c_strides(shape: Sequence[int], itemsize: int) -> Shape:
    """Return the strides in bytes of a C-contiguous array."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def read_at(file: IO[bytes] | GzipFile, offset: int, size: int) -> bytes:
    """Read exactly `size` bytes at `offset` from an open file, or raise `ReadError`."""
    file.seek(offset)
    data = file.read(size)
    if len(data) < size:
        raise make_truncation_error(file.name)
    return data


def read_range(path: str, offset: int, size: int) -> bytes:
    """Read exactly `size` bytes at `offset` from the file at `path`, or raise `ReadError`."""
    check_file_size(path, offset + size)
    with open(path, "rb") as file:
        return read_at(file, offset, size)


def check_file_size(path: str, min_size: int) -> None:
    """Raise `ReadError` if the file at `path` has fewer than `min_size` bytes."""
    if os.path.getsize(path) < min_size:
        raise make_truncation_error(path)


def make_truncation_error(path: str) -> ReadError:
    return ReadError(f"{os.path.basename(path)} is truncated, or still being written.")
