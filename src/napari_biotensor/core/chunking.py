"""Selection of the transfer grids from the shape of the stored blocks.

Chunks follow the blocks, and suit bulk reads. Tiles are smaller, so that a view transfers few
pixels that it does not display.
"""

import math
from collections.abc import Sequence

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Shape

# Below this size, the request overhead exceeds the transfer time.
_MIN_CHUNK_BYTES = 256 * 2**10
# Full-width strips become thinner at each computed level, so their minimum is larger.
_MIN_STRIP_BYTES = 2**20
# Above this size, messages are slower, and a view transfers many pixels that it does not display.
_MAX_CHUNK_BYTES = 16 * 2**20
_MIN_TILE_PIXELS = 192 * 192
# A plane up to this size is viewed as a whole, and is not divided further than into chunks.
_MAX_UNTILED_PLANE_SIDE = 1024
# A longer block is cut into tiles, although the file's compression is then lost.
_MAX_UNCUT_BLOCK_SIDE = 384
# The limit on the level-0 pixels of a computed chunk, unless that makes its sides too short.
_MAX_SOURCE_PIXELS = 2**24
_MIN_COMPUTED_SIDE = 64


def choose_transfer_chunk(
    dim_labels: Sequence[str], shape: Shape, block_shape: Shape, itemsize: int
) -> Shape:
    """Return the transfer chunk shape for an array stored in blocks of `block_shape`.

    Small blocks are merged along y and x only. A block above the size limit is split.
    """
    chunk_shape = list(grid.clip_chunk_shape(block_shape, shape))
    plane_axes = axes.get_plane_axes(dim_labels, shape)
    samples_axis = axes.find_samples_axis(dim_labels, shape)
    if samples_axis is not None:
        chunk_shape[samples_axis] = shape[samples_axis]

    def get_chunk_bytes() -> int:
        return math.prod(chunk_shape) * itemsize

    is_strip = len(plane_axes) == 2 and chunk_shape[plane_axes[1]] == shape[plane_axes[1]]
    min_bytes = _MIN_STRIP_BYTES if is_strip else _MIN_CHUNK_BYTES
    _grow_shape(chunk_shape, shape, plane_axes, min_bytes / itemsize)
    while get_chunk_bytes() > _MAX_CHUNK_BYTES:
        leading_axes = [
            axis
            for axis, size in enumerate(chunk_shape)
            if size > 1 and axis not in (*plane_axes, samples_axis)
        ]
        axis = leading_axes[0] if leading_axes else max(plane_axes, key=chunk_shape.__getitem__)
        chunk_shape[axis] = -(-chunk_shape[axis] // 2)
    return tuple(chunk_shape)


def choose_tile_shape(
    dim_labels: Sequence[str],
    shape: Shape,
    block_shape: Shape,
    chunk_shape: Shape,
    *,
    can_cut_blocks: bool = True,
) -> Shape:
    """Return the tile shape for an array with blocks of `block_shape` and chunks of `chunk_shape`.

    With `can_cut_blocks`, a tile is one plane deep, unless the planes are small.
    """
    plane_axes = axes.get_plane_axes(dim_labels, shape)
    samples_axis = axes.find_samples_axis(dim_labels, shape)
    depth_axes = [axis for axis in range(len(shape)) if axis not in (*plane_axes, samples_axis)]
    block_shape = tuple(map(min, block_shape, chunk_shape))
    tile_shape = list(chunk_shape)
    if can_cut_blocks:
        for axis in depth_axes:
            tile_shape[axis] = 1
    if any(shape[axis] > _MAX_UNTILED_PLANE_SIDE for axis in plane_axes):
        for axis in plane_axes:
            should_cut = can_cut_blocks and block_shape[axis] > _MAX_UNCUT_BLOCK_SIDE
            tile_shape[axis] = 1 if should_cut else block_shape[axis]
    min_size = _MIN_TILE_PIXELS * (1 if samples_axis is None else shape[samples_axis])
    _grow_shape(tile_shape, shape, plane_axes, min_size)
    _grow_shape(tile_shape, chunk_shape, depth_axes, min_size)
    return tuple(tile_shape)


def choose_computed_chunk(
    dim_labels: Sequence[str], shape: Shape, base_chunk_shape: Shape, factors: Shape
) -> Shape:
    """Return the chunk shape of a computed level of `shape`, from that of level 0.

    Chunks shrink as `factors` grow, so that an overview appears piece by piece as it is computed.
    """
    chunk_shape = list(grid.clip_chunk_shape(base_chunk_shape, shape))
    while math.prod(chunk_shape) * math.prod(factors) > _MAX_SOURCE_PIXELS:
        source_sides = {
            axis: chunk_shape[axis] * factors[axis]
            for axis in axes.get_plane_axes(dim_labels, shape)
            if chunk_shape[axis] >= 2 * _MIN_COMPUTED_SIDE
            and chunk_shape[axis] * factors[axis] >= 2 * base_chunk_shape[axis]
        }
        if not source_sides:
            break
        axis = max(source_sides, key=source_sides.__getitem__)
        chunk_shape[axis] = -(-chunk_shape[axis] // 2)
    return tuple(chunk_shape)


def merge_chunks(
    chunk_shape: Shape, shape: Shape, merge_axes: Sequence[int], max_chunks: int
) -> Shape:
    """Return the shape of a block of up to `max_chunks` chunks, about square in `merge_axes`."""
    block_shape = list(chunk_shape)
    while max_chunks > 1:
        growable_axes = [axis for axis in merge_axes if block_shape[axis] < shape[axis]]
        if not growable_axes:
            break
        axis = min(reversed(growable_axes), key=block_shape.__getitem__)
        block_shape[axis] = min(2 * block_shape[axis], shape[axis])
        max_chunks //= 2
    return tuple(block_shape)


def _grow_shape(
    chunk_shape: list[int], max_shape: Shape, grown_axes: Sequence[int], min_size: float
) -> None:
    """Double the shortest of `grown_axes` in place, until the chunk has `min_size` elements."""
    while math.prod(chunk_shape) < min_size:
        growable_axes = [axis for axis in grown_axes if chunk_shape[axis] < max_shape[axis]]
        if not growable_axes:
            break
        min_side = min(chunk_shape[axis] for axis in growable_axes)
        for axis in growable_axes:
            if chunk_shape[axis] == min_side:
                chunk_shape[axis] = min(2 * min_side, max_shape[axis])
