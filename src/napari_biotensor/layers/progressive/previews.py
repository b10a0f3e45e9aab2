"""Which levels can stand in for a region of a level, and placeholders from their cached chunks."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.core.pyramid import Level, count_source_pixels
from napari_biotensor.core.ranges import count_covering_pixels, iter_chunk_indices
from napari_biotensor.layers.loading.open_tensor import OpenTensor

# A placeholder is not assembled from a level with more than this many times its pixels.
_MAX_FINER_RATIO = 4.5
# The bytes that the server may be made to read for pixels that the view does not need.
MAX_OPTIONAL_SOURCE_BYTES = 64 * 2**20


class LevelRegion(NamedTuple):
    """The pixels of `reader` at `ranges`."""

    reader: LevelReader
    ranges: Sequence[range]

    def map_to_level(self, reader: LevelReader) -> "LevelRegion":
        """Return the region of another level that covers this one."""
        ranges = [
            range(
                _map_index(indices[0], size, new_size), _map_index(indices[-1], size, new_size) + 1
            )
            for indices, size, new_size in zip(
                self.ranges, self.reader.shape, reader.shape, strict=True
            )
        ]
        return LevelRegion(reader, ranges)

    @property
    def transferred_pixels(self) -> int:
        """The number of pixels in the tiles that cover the region."""
        tile_shape = tuple(map(min, self.reader.tile_shape, self.reader.chunk_shape))
        return count_covering_pixels(self.ranges, tile_shape, self.reader.shape)

    @property
    def source_bytes(self) -> int:
        """The bytes that the server reads for those tiles."""
        pixel_count = self.transferred_pixels * count_source_pixels(self.reader.level)
        return pixel_count * self.reader.dtype.itemsize


def list_substitutes(
    tensor: OpenTensor, level: Level, displayed_axes: Collection[int]
) -> list[LevelReader]:
    """Return the levels that have the same planes as `level` and are not much finer, finest first.

    A level that is downsampled differently along a slider's axis holds other planes.
    """
    slider_axes = [axis for axis in range(len(level.shape)) if axis not in displayed_axes]
    levels = [
        other
        for other in (*tensor.info.pyramid, *tensor.sampled_levels.values())
        if all(other.factors[axis] == level.factors[axis] for axis in slider_axes)
        and math.prod(other.shape) <= _MAX_FINER_RATIO * math.prod(level.shape)
    ]
    levels.sort(key=lambda other: -math.prod(other.shape))
    return list(map(tensor.get_reader, levels))


def choose_preview(
    target: LevelRegion, substitutes: Sequence[LevelReader], max_pixels: int
) -> LevelRegion | None:
    """Return the finest preview of at most `max_pixels`, or else the smallest that saves time."""
    max_source_bytes = max(MAX_OPTIONAL_SOURCE_BYTES, target.source_bytes)
    max_useful_pixels = target.transferred_pixels / 3
    regions = [
        region
        for region in map(target.map_to_level, substitutes)
        if region.transferred_pixels <= max_useful_pixels
        and region.source_bytes <= max_source_bytes
    ]
    return min(regions, key=lambda r: max(r.transferred_pixels, max_pixels), default=None)


def paint_placeholders(read: PartialRead, substitutes: Sequence[LevelReader]) -> bool:
    """Fill the missing boxes of `read` from the best cached chunks of `substitutes`.

    Return whether one level covers all of them.
    """
    missing_boxes = read.missing_boxes
    bounds = grid.unite_boxes(missing_boxes)
    region = LevelRegion(
        read.reader, [r[span] for r, span in zip(read.ranges, bounds, strict=True)]
    )
    sources: list[tuple[LevelReader, dict[grid.Index, Pixels], grid.Shape]] = []
    is_covered = False
    for reader in substitutes:
        ranges = region.map_to_level(reader).ranges
        for fetcher in reader.get_fetchers() if reader.is_planned else ():
            indices = list(iter_chunk_indices(ranges, fetcher.chunk_shape))
            chunks = fetcher.get_unvalidated_chunks(indices)
            sources.append((reader, chunks, fetcher.chunk_shape))
            is_covered |= len(chunks) == len(indices)
        if is_covered:
            break
    if any(chunks for _, chunks, _ in sources):
        placeholder = np.zeros(grid.get_box_shape(bounds), read.pixels.dtype)
        for source in reversed(sources):
            _paint_chunks(placeholder, region, *source)
        for box in missing_boxes:
            read.pixels[box] = placeholder[grid.to_relative_box(box, grid.get_box_start(bounds))]
    return is_covered


def _paint_chunks(
    output: Pixels,
    region: LevelRegion,
    reader: LevelReader,
    chunks: dict[grid.Index, Pixels],
    chunk_shape: grid.Shape,
) -> None:
    """Resample `chunks` of `reader` by nearest neighbour into `output`, which holds `region`."""
    source_indices = [
        (2 * np.arange(indices.start, indices.stop, indices.step) + 1) * new_size // (2 * size)
        for indices, size, new_size in zip(
            region.ranges, region.reader.shape, reader.shape, strict=True
        )
    ]
    for index, chunk in chunks.items():
        box: Box = ()
        # The last axes go first, while the array is small: copying entire rows is faster.
        for axis in reversed(range(chunk.ndim)):
            start = index[axis] * chunk_shape[axis]
            first, stop = source_indices[axis].searchsorted([start, start + chunk.shape[axis]])
            if chunk.shape[axis] > 1 or stop - first != 1:
                chunk = chunk.take(source_indices[axis][first:stop] - start, axis)
            box = (slice(first, stop), *box)
        output[box] = chunk


def _map_index(index: int, size: int, new_size: int) -> int:
    """Return the pixel of an axis of `new_size` that contains the centre of pixel `index`."""
    return (2 * index + 1) * new_size // (2 * size)
