"""Downsampling of level 0 into a chunk of a computed level, one tile at a time."""

import math
from collections.abc import Callable

import numpy as np

from napari_biotensor.core import axes, grid
from napari_biotensor.core.downsampling import NEAREST, downsample_levels, supports_cascaded_sums
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.server.tensors.served_tensor import ServedLevel

# The number of level 0 pixels up to which a tile is enlarged.
_TILE_SOURCE_PIXELS = 2**21
# A level with a smaller product of factors is too large for the disk cache, and fast to recompute.
_MIN_CACHED_FACTOR = 16

ChunkCallback = Callable[[ServedLevel, Index, Pixels], None]


def should_cache_on_disk(level: ServedLevel) -> bool:
    """Return whether the chunks of `level` are small in total and slow to compute."""
    total_factor = math.prod(level.level.factors)
    if level.source.is_assembled:
        return total_factor >= _MIN_CACHED_FACTOR
    source_pixels_per_chunk = min(
        total_factor * math.prod(level.chunk_shape), math.prod(level.source.shape)
    )
    return total_factor >= _MIN_CACHED_FACTOR and source_pixels_per_chunk >= 2 * _TILE_SOURCE_PIXELS


def find_cached_finer_level(level: ServedLevel) -> ServedLevel | None:
    """Return the next finer level of the pyramid, if it is computed and cached on disk."""
    served = level.served
    index = served.levels.index(level.level) if level.level in served.levels else 0
    if index < 2 or (finer := served.levels[index - 1]).native:
        return None
    finer_level = served.get_level(finer.factors, finer.method)
    return finer_level if should_cache_on_disk(finer_level) else None


def compute_chunk(
    level: ServedLevel,
    index: Index,
    version: bytes,
    start_step: Callable[[], None],
    on_chunk: ChunkCallback | None,
) -> Pixels:
    """Compute the chunk of `level` at `index`.

    `start_step` is called before each tile, and cancels by raising.
    `on_chunk` receives this chunk, and the chunks of finer levels that the same pass produces.
    """
    factors, method = level.level.factors, level.level.method
    chunk_box = level.get_chunk_box(index)
    if level.source.is_assembled:
        start_step()
        pixels = level.read_source(chunk_box, version)
        if on_chunk:
            on_chunk(level, index, pixels)
        return pixels
    finer_levels = _list_cacheable_finer_levels(level) if on_chunk else []
    outputs = [*finer_levels, level]
    output_factors = [output.level.factors for output in outputs]
    assemblers = [_ChunkAssembler(output) for output in outputs]
    for _, tile_box in grid.iter_tiles(chunk_box, _choose_tile_shape(level)):
        start_step()
        source_box = grid.upscale_box(tile_box, factors, level.source.shape)
        if method == NEAREST:  # The pixels after the last sample are not needed.
            source_box = tuple(
                slice(source_span.start, (tile_span.stop - 1) * factor + 1)
                for source_span, tile_span, factor in zip(
                    source_box, tile_box, factors, strict=True
                )
            )
        tiles = downsample_levels(level.read_source(source_box, version), output_factors, method)
        for output, assembler, tile in zip(outputs, assemblers, tiles, strict=True):
            output_box = grid.downscale_box(source_box, output.level.factors, output.level.shape)
            completed_chunks = assembler.add_tile(output_box, tile)
            if on_chunk:
                for chunk_index, chunk in completed_chunks.items():
                    on_chunk(output, chunk_index, chunk)
    # The last tile of the last output completes the requested chunk.
    return completed_chunks[index]


class _ChunkAssembler:
    """Assembles the tiles of one level into its chunks."""

    def __init__(self, level: ServedLevel) -> None:
        self._chunk_shape = level.chunk_shape
        self._level_shape = level.level.shape
        self._dtype = to_native_dtype(level.served.tensor.dtype)
        # Each incomplete chunk, and its count of missing pixels.
        self._partial_chunks: dict[Index, tuple[Pixels, int]] = {}

    def add_tile(self, tile_box: Box, tile: Pixels) -> dict[Index, Pixels]:
        """Copy `tile` into the chunks that it overlaps, and return those that it completes."""
        completed_chunks = {}
        for index, overlap in grid.iter_tiles(tile_box, self._chunk_shape):
            chunk_box = grid.get_chunk_box(index, self._chunk_shape, self._level_shape)
            if index in self._partial_chunks:
                chunk, missing_count = self._partial_chunks.pop(index)
            else:
                chunk = np.empty(grid.get_box_shape(chunk_box), self._dtype)
                missing_count = chunk.size
            box_in_chunk = grid.to_relative_box(overlap, grid.get_box_start(chunk_box))
            box_in_tile = grid.to_relative_box(overlap, grid.get_box_start(tile_box))
            chunk[box_in_chunk] = tile[box_in_tile]
            missing_count -= math.prod(grid.get_box_shape(overlap))
            if missing_count:
                self._partial_chunks[index] = chunk, missing_count
            else:
                completed_chunks[index] = chunk
        return completed_chunks


def _list_cacheable_finer_levels(level: ServedLevel) -> list[ServedLevel]:
    """Return the finer computed levels that the pass for `level` can add to the disk cache."""
    served, pyramid_level = level.served, level.level
    if pyramid_level not in served.levels or not supports_cascaded_sums(
        served.tensor.dtype, pyramid_level.factors, pyramid_level.method
    ):
        return []
    finer_levels = (
        served.get_level(finer.factors, finer.method)
        for finer in served.levels[: served.levels.index(pyramid_level)]
        if not finer.native
    )
    return list(filter(should_cache_on_disk, finer_levels))


def _choose_tile_shape(level: ServedLevel) -> Shape:
    """Return a tile shape that covers complete level 0 chunks, up to `_TILE_SOURCE_PIXELS`."""
    factors, tensor = level.level.factors, level.served.tensor
    tile_shape = list(grid.ceil_div(level.served.chunk_shape, factors))

    def count_source_pixels() -> int:
        source_box = grid.upscale_box(grid.make_full_box(tile_shape), factors, tensor.shape)
        return math.prod(grid.get_box_shape(source_box))

    for axis in reversed(axes.get_plane_axes(tensor.dim_labels, tensor.shape)):
        while (
            tile_shape[axis] < level.chunk_shape[axis]
            and 2 * count_source_pixels() <= _TILE_SOURCE_PIXELS
        ):
            tile_shape[axis] *= 2
    return tuple(tile_shape)
