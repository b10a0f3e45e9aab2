"""Arithmetic on strided selections of a chunk grid: one ascending range of indices per axis."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from napari_biotensor.core.grid import Index, Shape

# By chunk index: the selected part of the chunk, and the part of the output that it fills.
ChunkBoxes = dict[Index, tuple[tuple[slice, ...], tuple[slice, ...]]]


class AxisSplit(NamedTuple):
    """For each chunk along one axis that has selected indices: its index, and two slices."""

    chunk_indices: list[int]
    chunk_slices: list[slice]
    output_slices: list[slice]


def split_range(indices: range, chunk_size: int) -> AxisSplit:
    """Split `indices` at chunk boundaries."""
    split = AxisSplit([], [], [])
    offset, step, length = 0, indices.step, len(indices)
    while offset < length:
        chunk_index, first = divmod(indices[offset], chunk_size)
        count = min(len(range(first, chunk_size, step)), length - offset)
        split.chunk_indices.append(chunk_index)
        split.chunk_slices.append(slice(first, first + (count - 1) * step + 1, step))
        split.output_slices.append(slice(offset, offset + count))
        offset += count
    return split


def split_ranges(ranges: Sequence[range], chunk_shape: Shape) -> ChunkBoxes:
    """Split a selection at chunk boundaries, in C order."""
    splits = list(map(split_range, ranges, chunk_shape))
    indices = product(*(split.chunk_indices for split in splits))
    chunk_boxes = product(*(split.chunk_slices for split in splits))
    output_boxes = product(*(split.output_slices for split in splits))
    return dict(zip(indices, zip(chunk_boxes, output_boxes, strict=True), strict=True))


def iter_chunk_indices(ranges: Sequence[range], chunk_shape: Shape) -> Iterator[Index]:
    """Iterate over the indices of the chunks that contain any selected pixel."""
    return product(*(split.chunk_indices for split in map(split_range, ranges, chunk_shape)))


def count_covering_pixels(ranges: Sequence[range], chunk_shape: Shape, shape: Shape) -> int:
    """Return the total size of the chunks of `iter_chunk_indices`, in an array of `shape`."""
    return math.prod(
        sum(min(size, limit - i * size) for i in split_range(indices, size).chunk_indices)
        for indices, size, limit in zip(ranges, chunk_shape, shape, strict=True)
    )
