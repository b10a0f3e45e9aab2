"""Arithmetic on boxes and regular chunk grids. A grid starts at 0 and is clipped to the shape."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from numpy.typing import NDArray

Shape = tuple[int, ...]
Index = tuple[int, ...]
# One slice per axis, with an explicit start and stop and no step.
Box = tuple[slice, ...]
Pixels = NDArray[Any]

MAX_NDIM = 32


def ceil_div(shape: Sequence[int], divisors: Sequence[int]) -> Shape:
    """Divide `shape` by `divisors` element-wise, rounding up."""
    return tuple(-(-size // divisor) for size, divisor in zip(shape, divisors, strict=True))


def clip_chunk_shape(chunk_shape: Sequence[int], shape: Sequence[int]) -> Shape:
    """Limit `chunk_shape` to `shape`, with a minimum size of 1 along each axis."""
    return tuple(max(1, min(size, limit)) for size, limit in zip(chunk_shape, shape, strict=True))


def make_box(start: Sequence[int], stop: Sequence[int]) -> Box:
    return tuple(slice(a, b) for a, b in zip(start, stop, strict=True))


def make_full_box(shape: Sequence[int]) -> Box:
    """Return the box that covers an entire array of `shape`."""
    return tuple(slice(0, size) for size in shape)


def get_box_shape(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def get_chunk_box(index: Sequence[int], chunk_shape: Sequence[int], shape: Sequence[int]) -> Box:
    """Return the box of the chunk at the grid position `index`, clipped to `shape`."""
    return tuple(
        slice(i * size, min((i + 1) * size, limit))
        for i, size, limit in zip(index, chunk_shape, shape, strict=True)
    )


def get_chunk_ranges(box: Box, chunk_shape: Sequence[int]) -> tuple[range, ...]:
    """Return, for each axis, the indices of the chunks that intersect `box`."""
    return tuple(
        range(span.start // size, -(-span.stop // size))
        for span, size in zip(box, chunk_shape, strict=True)
    )


def iter_tiles(box: Box, chunk_shape: Sequence[int]) -> Iterator[tuple[Index, Box]]:
    """Yield the index of each chunk that intersects `box`, and the intersection, in C order."""
    for index in product(*get_chunk_ranges(box, chunk_shape)):
        intersection = tuple(
            slice(max(i * size, span.start), min((i + 1) * size, span.stop))
            for i, size, span in zip(index, chunk_shape, box, strict=True)
        )
        yield index, intersection


def to_relative_box(box: Box, corner: Sequence[int]) -> Box:
    """Translate `box` into coordinates in which `corner` is 0."""
    return tuple(
        slice(span.start - offset, span.stop - offset)
        for span, offset in zip(box, corner, strict=True)
    )


def get_box_start(box: Box) -> Index:
    return tuple(span.start for span in box)


def get_box_stop(box: Box) -> Index:
    return tuple(span.stop for span in box)


def upscale_box(box: Box, factors: Sequence[int], shape: Sequence[int]) -> Box:
    """Convert a downsampled level's `box` to level-0 pixels, clipped to the level-0 `shape`."""
    return tuple(
        slice(min(span.start * factor, limit), min(span.stop * factor, limit))
        for span, factor, limit in zip(box, factors, shape, strict=True)
    )


def downscale_box(box: Box, factors: Sequence[int], shape: Sequence[int]) -> Box:
    """Return the box of a downsampled level of `shape` that covers the level-0 `box`."""
    return tuple(
        slice(min(indices.start, limit), min(indices.stop, limit))
        for indices, limit in zip(get_chunk_ranges(box, factors), shape, strict=True)
    )


def get_bounding_box(indices: Sequence[Index]) -> Box:
    """Return the smallest box that contains all `indices`."""
    return tuple(slice(min(values), max(values) + 1) for values in zip(*indices, strict=True))


def intersect_boxes(first: Box, second: Box) -> Box:
    """Return the intersection. If the boxes are disjoint, one of its slices has `stop <= start`."""
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def unite_boxes(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that contains all `boxes`."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*boxes, strict=True)
    )
