"""Read strided boxes of one level through the chunk cache, with prefetching."""

import hashlib
import math
import secrets
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import floordiv
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_biotensor.client.chunks.encoded_fetcher import EncodedFetcher
from napari_biotensor.client.chunks.fetcher import ChunkFetcher
from napari_biotensor.client.chunks.frame_guard import FrameGuard
from napari_biotensor.client.chunks.plain_fetcher import PlainFetcher
from napari_biotensor.client.chunks.prefetch import AccessPredictor, Ranges
from napari_biotensor.client.scheduling.requests import ChunkRequest, Priority
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import axes, grid
from napari_biotensor.core.chunking import merge_chunks
from napari_biotensor.core.grid import Index, Pixels, Shape
from napari_biotensor.core.pyramid import Level, count_source_pixels
from napari_biotensor.core.ranges import (
    ChunkBoxes,
    count_covering_pixels,
    iter_chunk_indices,
    split_range,
    split_ranges,
)
from napari_biotensor.protocol import extensions
from napari_biotensor.protocol.chunks.compression import CompressionLevel, choose_compression_level
from napari_biotensor.protocol.chunks.plain import is_valid_chunk_size
from napari_biotensor.system.cancellation import CancellationToken

# A read prefers chunks, which need less work, unless they have this many times the pixels of tiles:
# on a connection that needs compression, and on a faster one.
_MAX_SLOW_CHUNK_OVERHEAD = 1.1
_MAX_FAST_CHUNK_OVERHEAD = 2.0
_TILES_PER_LOCAL_TILE = 4
# Limits per prefetch request: seconds on the wire, bytes of pixels, and bytes read by the server.
_MAX_PREFETCH_SECONDS = 2.0
_MAX_PREFETCH_BYTES = 64 * 2**20
_MAX_PREFETCH_DECODED_BYTES = 256 * 2**20
# Limit on the bytes that the server reads for a dask block of several chunks.
_MAX_BLOCK_BYTES = 6 * 2**20
# Limits on a group of blocks that is prefetched together: bytes, and blocks per axis. dask
# traverses an array in squares of a few blocks.
_MAX_BLOCK_GROUP_BYTES = 16 * 2**20
_MAX_BLOCK_GROUP_LENGTH = 4


class LevelReader:
    """The `RangeReader` of one pyramid level of a tensor on a server."""

    def __init__(
        self, connection: Connection, info: TensorInfo, level: Level, name: str = ""
    ) -> None:
        self.shape = level.shape
        self.dtype = info.dtype
        # For another server, these are estimates: reads use the grid of its first plan.
        self.chunk_shape = level.chunk_shape or grid.clip_chunk_shape(info.chunk_shape, level.shape)
        self.tile_shape = level.tile_shape or self.chunk_shape
        # `name` identifies the pixels in dask. Without a version, it is unique to this reader.
        version = info.snapshot or info.content_version or secrets.token_bytes()
        method = level.is_reduced and level.method
        identity = repr((connection.link, info.array_id, version, level.factors, method))
        self.name = name or hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()
        self._connection = connection
        self._info = info
        self.level = level
        self._cache = connection.context.chunk_cache
        self._read_amplification = count_source_pixels(level)
        self._fetchers: list[ChunkFetcher] = []
        self._fetchers_lock = Lock()
        self._frame_guard = FrameGuard(connection, info)
        self._previous_fetcher: ChunkFetcher | None = None
        self._prefetches_by_channel: dict[Hashable, ChunkRequest | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        info = replace(self._info, metadata={})
        return _get_shared_reader, (self._connection, info, self.level, self.name)

    def read_ranges(
        self,
        ranges: Sequence[range],
        priority: Priority = Priority.READ,
        cancellation: CancellationToken | None = None,
    ) -> Pixels:
        """Read the pixels at the ascending indices `ranges` into a new array."""
        if ranges and ranges[0]:
            self._frame_guard.check_frame(ranges[0][-1])
        return self.preview_ranges(ranges, priority, cancellation)

    def preview_ranges(
        self,
        ranges: Sequence[range],
        priority: Priority = Priority.READ,
        cancellation: CancellationToken | None = None,
    ) -> Pixels:
        """Like `read_ranges`, but chunks that an acquisition has yet to write are fill values."""
        pixels = np.empty([len(indices) for indices in ranges], self.dtype)
        if pixels.size == 0:
            return pixels
        fetcher, boxes_by_index = self.choose_fetcher(ranges)
        indices = self._order_indices(fetcher, list(boxes_by_index))
        with closing(fetcher.iter_chunks(indices, priority, cancellation)) as chunks:
            for index, chunk in chunks:
                chunk_box, output_box = boxes_by_index[index]
                pixels[output_box] = chunk[chunk_box]
        return pixels

    def prefetch_next(self, ranges: Sequence[range]) -> None:
        """Record an interactive read of `ranges`, and replace the last prefetch with a new one."""
        current_ranges = tuple(ranges)
        channel_key = self._predictor.get_channel_key(current_ranges)
        previous_request = self._prefetches_by_channel.pop(channel_key, None)
        if predictions := self._predictor.predict_next(current_ranges):
            fetcher, _ = self.choose_fetcher(ranges)
            indices = self._limit_prefetch(fetcher, predictions)
            request = fetcher.prefetch_chunks(indices, Priority.PREFETCH)
            self._prefetches_by_channel[channel_key] = request
        if previous_request:
            self._connection.traffic.downloads.cancel_request(previous_request)

    def prefetch_blocks(self, ranges: Sequence[range], bounds: Sequence[range]) -> None:
        """Request, in one stream, the group of dask blocks that contains the block `ranges`.

        The group is clipped to the selection `bounds`.
        """
        fetcher, boxes_by_index = self.choose_fetcher(ranges)
        block_shape = self.block_shape
        if not fetcher.list_missing([next(iter(boxes_by_index))]):
            return
        max_bytes = min(_MAX_BLOCK_GROUP_BYTES, self._cache.max_bytes // 64)
        max_blocks = max_bytes // (math.prod(block_shape) * self.dtype.itemsize)
        group_ranges: list[range] = []
        for block_range, selection, block_size in reversed(
            list(zip(ranges, bounds, block_shape, strict=True))
        ):
            group_length = 1
            if selection.step <= block_size:
                group_length = max(1, min(max_blocks, _MAX_BLOCK_GROUP_LENGTH))
            # Groups are aligned to the first block of the selection.
            block_index = block_range[0] // block_size
            index_in_group = (block_index - selection[0] // block_size) % group_length
            start = (block_index - index_in_group) * block_size
            stop = start + group_length * block_size
            group_range = selection[bisect_left(selection, start) : bisect_left(selection, stop)]
            group_ranges.insert(0, group_range)
            max_blocks //= len(split_range(group_range, block_size).chunk_indices)
        indices = list(iter_chunk_indices(group_ranges, fetcher.chunk_shape))
        fetcher.prefetch_chunks(indices, Priority.READ)

    @cached_property
    def block_shape(self) -> Shape:
        """The shape of a dask block: enough chunks of one plane to amortize a task's overhead."""
        # With another server, each chunk needs a separate call, so merging saves nothing.
        if not self._connection.supports(extensions.ENCODED_CHUNKS):
            return self.chunk_shape
        chunk_bytes = math.prod(self.chunk_shape) * self.dtype.itemsize
        max_chunks = _MAX_BLOCK_BYTES // (chunk_bytes * self._read_amplification)
        return merge_chunks(self.chunk_shape, self.shape, self._plane_axes, max_chunks)

    def get_fetchers(self) -> list[ChunkFetcher]:
        """Return the fetcher of chunks, then any of tiles. The first call may send a request."""
        with self._fetchers_lock:
            self._fetchers = self._fetchers or self._create_fetchers()
            return self._fetchers

    @property
    def is_planned(self) -> bool:
        """Whether `get_fetchers` returns without a request."""
        return bool(self._fetchers) or self._connection.supports(extensions.ENCODED_CHUNKS)

    @property
    def _plane_axes(self) -> tuple[int, ...]:
        return axes.get_plane_axes(self._info.dim_labels, self._info.shape)

    @cached_property
    def _predictor(self) -> AccessPredictor:
        channel_axis = axes.find_axis("c", self._info.dim_labels)
        return AccessPredictor(self.shape, self._plane_axes, channel_axis)

    def _create_fetchers(self) -> list[ChunkFetcher]:
        connection, info, level = self._connection, self._info, self.level
        if not connection.supports(extensions.ENCODED_CHUNKS):
            return [PlainFetcher(connection, info, level, self.name)]
        tile_shape = self.tile_shape
        if connection.supports_shared_memory:  # Each tile then costs more than its pixels do.
            max_shape = tuple(map(max, self.chunk_shape, tile_shape))
            tile_shape = merge_chunks(
                tile_shape, max_shape, self._plane_axes, _TILES_PER_LOCAL_TILE
            )
        grids = dict.fromkeys([self.chunk_shape, tile_shape])
        if not all(is_valid_chunk_size(chunk_shape, self.dtype) for chunk_shape in grids):
            raise connection.make_protocol_error(f"chunks of shape {self.chunk_shape}")
        return [EncodedFetcher(connection, info, level, shape, self.name) for shape in grids]

    def choose_fetcher(self, ranges: Sequence[range]) -> tuple[ChunkFetcher, ChunkBoxes]:
        """Return the fetcher whose missing chunks cost least, and `ranges` split by its grid."""
        fetchers = self.get_fetchers()
        candidates = []
        # Repeated reads are likely to find their chunks in the grid of the previous read.
        for fetcher in sorted(fetchers, key=lambda fetcher: fetcher is not self._previous_fetcher):
            boxes = split_ranges(ranges, fetcher.chunk_shape)
            missing_fraction = len(fetcher.list_missing(boxes)) / len(boxes) if fetchers[1:] else 0
            if not missing_fraction:
                candidates = [(0.0, fetcher, boxes)]
                break
            cost = missing_fraction * count_covering_pixels(ranges, fetcher.chunk_shape, self.shape)
            weight = 1.0 if fetcher is fetchers[0] else self._get_max_chunk_overhead()
            candidates.append((cost * weight, fetcher, boxes))
        _, fetcher, boxes = min(candidates, key=lambda candidate: candidate[0])
        self._previous_fetcher = fetcher
        return fetcher, boxes

    def _get_max_chunk_overhead(self) -> float:
        throughput = self._connection.traffic.downloads.throughput.bytes_per_second
        is_slow = choose_compression_level(throughput) > CompressionLevel.NONE
        if is_slow and not self._connection.supports_shared_memory:
            return _MAX_SLOW_CHUNK_OVERHEAD
        return _MAX_FAST_CHUNK_OVERHEAD

    def _order_indices(self, fetcher: ChunkFetcher, indices: list[Index]) -> list[Index]:
        """Keep the tiles of a stored block in one batch, so that the server decodes it once."""
        if len(indices) > fetcher.max_batch_length and fetcher.chunk_shape != self.chunk_shape:
            tiles_per_chunk = grid.ceil_div(self.chunk_shape, fetcher.chunk_shape)
            indices.sort(key=lambda index: tuple(map(floordiv, index, tiles_per_chunk)))
        return indices

    def _limit_prefetch(self, fetcher: ChunkFetcher, predictions: list[Ranges]) -> list[Index]:
        """Return the first chunks of `predictions`, within the limits of a prefetch."""
        max_bytes = min(
            _MAX_PREFETCH_BYTES,
            self._cache.max_bytes // 16,
            _MAX_PREFETCH_DECODED_BYTES // self._read_amplification,
        )
        max_wire_bytes = fetcher.scheduler.throughput.bytes_per_second * _MAX_PREFETCH_SECONDS
        max_chunks = min(
            max_bytes // fetcher.chunk_bytes,
            int(max_wire_bytes / max(fetcher.wire_bytes, 1)),
            extensions.MAX_CHUNKS_PER_TICKET,
        )
        indices = (
            index
            for ranges in predictions
            for index in iter_chunk_indices(ranges, fetcher.chunk_shape)
        )
        return list(dict.fromkeys(islice(indices, max_chunks)))


@cached(LRUCache(256), key=lambda connection, info, level, name: (connection, name), lock=Lock())
def _get_shared_reader(
    connection: Connection, info: TensorInfo, level: Level, name: str
) -> LevelReader:
    """Unpickle a reader. Cached, so that a worker requests one plan for all of its tasks."""
    return LevelReader(connection, info, level, name)
