"""What the fetchers of encoded and of plain chunks share: the caches, and requests."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Generator, Hashable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from napari_biotensor.client.chunks.disk_cache import LevelDiskCache
from napari_biotensor.client.scheduling.requests import ChunkBatch, ChunkRequest, Priority
from napari_biotensor.client.tensor_info import TensorInfo, make_content_changed_error
from napari_biotensor.client.transport.channel import check_not_forked
from napari_biotensor.client.transport.connection import DEADLINE, Connection
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Index, Pixels, Shape
from napari_biotensor.core.pyramid import Level, count_source_pixels
from napari_biotensor.errors import ContentChangedError
from napari_biotensor.protocol.chunks.compression import CompressionLevel, compress_pixels
from napari_biotensor.protocol.chunks.encoded import EncodedChunk
from napari_biotensor.system.cancellation import CancellationToken
from napari_biotensor.system.retry import call_with_retries

_RETRY_DELAYS = (0.1, 0.6)
# The age at which a chunk of a volatile tensor is validated again.
_MAX_VOLATILE_AGE = 1.0
# The weight of a new chunk in the average size on the wire.
_SIZE_SMOOTHING = 0.25
# A call's own deadline only ends a call that the scheduler has given up but cannot cancel. It
# allows the server to read the data at this rate.
_DEADLINE_BYTES_PER_SECOND = 2e5
_TYPICAL_SERVER_BYTES_PER_SECOND = 1e9
# On Windows, Ctrl+C does not interrupt a wait.
_INTERRUPT_POLL_INTERVAL = 0.1


class ChunkFetcher(ABC):
    """The `ChunkSource` of the grid `chunk_shape` of `level`.

    `name` identifies the level and its version. Cached chunks are looked up under `cache_version`,
    or never on disk if that is None, and are valid if they belong to the tensor's snapshot.
    """

    chunks_per_stream: int
    max_batch_length: int

    def __init__(
        self,
        connection: Connection,
        info: TensorInfo,
        level: Level,
        chunk_shape: Shape,
        name: str,
        cache_version: bytes | None,
    ) -> None:
        self.chunk_shape = chunk_shape
        self.chunk_bytes = math.prod(chunk_shape) * info.dtype.itemsize
        self.key: Hashable = name, chunk_shape
        self.server_seconds = 0.0
        # The average size of a chunk on the wire.
        self.wire_bytes = float(self.chunk_bytes)
        self.scheduler = connection.traffic.downloads
        self._connection = connection
        self._info = info
        self._level = level
        self._cache = connection.context.chunk_cache
        method = level.is_reduced and level.method
        # A new frame changes no chunk, unless chunks have several frames.
        shape = level.shape[1:] if info.frames and chunk_shape[0] == 1 else level.shape
        level_key = info.array_id, level.factors, method, shape, info.dtype.str, chunk_shape
        version = name if cache_version is None else cache_version
        self._cache_key = repr((connection.link, level_key, version))
        self._disk_cache = None
        if cache_version is not None and not connection.is_own_server:
            self._disk_cache = LevelDiskCache(connection.link, (level_key, cache_version))

    def iter_chunks(
        self,
        indices: Sequence[Index],
        priority: Priority,
        cancellation: CancellationToken | None = None,
    ) -> Generator[tuple[Index, Pixels]]:
        """Yield each chunk in `indices`, in any order. Closing the generator cancels the rest."""
        cached = self.get_consistent_chunks(indices)
        if len(cached) == len(indices):
            yield from cached.items()
            return
        check_not_forked()
        results: SimpleQueue[tuple[Index, Pixels | Exception]] = SimpleQueue()
        missing = deque(index for index in indices if index not in cached)
        request = ChunkRequest(self, priority, missing, lambda *result: results.put(result))
        if cancellation:
            cancellation.add_callback(partial(results.put, ((), CancelledError())))
        remaining_count = len(missing)
        try:
            self.scheduler.submit_request(request)
            yield from cached.items()
            while remaining_count:
                with suppress(Empty):
                    index, result = results.get(timeout=_INTERRUPT_POLL_INTERVAL)
                    if isinstance(result, Exception):
                        raise result
                    remaining_count -= 1
                    yield index, result
        finally:
            if remaining_count:
                self.scheduler.cancel_request(request)

    def prefetch_chunks(self, indices: Sequence[Index], priority: Priority) -> ChunkRequest | None:
        """Request those of `indices` that are not cached, if any. Errors are ignored."""
        cached = self.get_cached_chunks(indices)
        if len(cached) == len(indices):
            return None
        request = ChunkRequest(self, priority, deque(i for i in indices if i not in cached))
        self.scheduler.submit_request(request)
        return request

    def get_cached_chunks(
        self, indices: Iterable[Index], min_time: float | None = None
    ) -> dict[Index, Pixels]:
        """Return the chunks in memory. Volatile ones must have been validated after `min_time`."""
        if not self._info.is_volatile:
            min_time = -math.inf
        elif min_time is None:
            min_time = time.perf_counter() - _MAX_VOLATILE_AGE
        return {
            index: chunk.pixels
            for index, chunk in self._cache.get_chunks(self._cache_key, indices).items()
            if chunk.validation_times.get(self._get_snapshot(index), -math.inf) > min_time
        }

    def get_consistent_chunks(self, indices: Collection[Index]) -> dict[Index, Pixels]:
        """Return the chunks in memory that can be combined with newly fetched ones."""
        cached = self.get_cached_chunks(indices)
        return {} if self._info.is_volatile and len(cached) < len(indices) else cached

    def get_unvalidated_chunks(self, indices: Iterable[Index]) -> dict[Index, Pixels]:
        """Return the chunks in memory, however long ago they were validated."""
        return self.get_cached_chunks(indices, -math.inf)

    def estimate_seconds(self, chunk_count: int) -> float:
        """Return the time that `chunk_count` chunks occupy the connection or the server."""
        return max(
            chunk_count * self.wire_bytes / self.scheduler.throughput.bytes_per_second,
            self._get_server_read_bytes(chunk_count) / _TYPICAL_SERVER_BYTES_PER_SECOND,
        )

    def get_cached_chunk(self, index: Index, request_time: float) -> Pixels | None:
        return self.get_cached_chunks([index], request_time).get(index)

    def list_missing(self, indices: Collection[Index]) -> list[Index]:
        """Return those of `indices` of which there is no copy, current or not, and none coming."""
        cached = self._cache.get_chunks(self._cache_key, indices)
        disk_cache, is_idle = self._disk_cache, self.scheduler.is_idle
        return [
            index
            for index in indices
            if index not in cached
            and (is_idle or not self.scheduler.is_fetching(self.key, index))
            and not (disk_cache and disk_cache.has_chunk(index))
        ]

    def estimate_wire_bytes(self, index: Index) -> float:
        return self.wire_bytes if self.wire_bytes and self.list_missing([index]) else 0.0

    def get_chunk_shape(self, index: Index) -> Shape:
        return grid.get_box_shape(grid.get_chunk_box(index, self.chunk_shape, self._level.shape))

    def get_timeout(self, chunk_count: int) -> float:
        return self._connection.timeout

    def make_timeout_error(self) -> Exception:
        self._connection.close()
        return self._connection.make_timeout_error(self._connection.timeout)

    def fetch_batch(self, batch: ChunkBatch) -> None:
        if self._disk_cache:
            self._disk_cache.reload_settings()
        try:
            call_with_retries(
                partial(self._fetch_pending, batch),
                _RETRY_DELAYS,
                should_retry=lambda error: error.reason != DEADLINE,
            )
        except ContentChangedError as error:
            raise make_content_changed_error(self._info) from error
        if self._disk_cache:
            self._disk_cache.evict_chunks()

    @abstractmethod
    def _fetch_pending(self, batch: ChunkBatch) -> None:
        """Pass each undelivered chunk of `batch` to `_complete_chunk`, or raise."""

    def _get_snapshot(self, index: Index) -> bytes:
        """Return what a chunk is confirmed to belong to. A final frame outlives its snapshot."""
        frames, level = self._info.frames, self._level
        if frames and (index[0] + 1) * self.chunk_shape[0] * level.factors[0] <= frames.final_count:
            return frames.lineage
        return self._info.snapshot

    def _get_server_read_bytes(self, chunk_count: int) -> int:
        nbytes = chunk_count * self.chunk_bytes * count_source_pixels(self._level)
        return min(nbytes, self._info.nbytes)

    def _get_deadline(self, batch: ChunkBatch, chunk_count: int) -> float:
        return batch.timeout + self._get_server_read_bytes(chunk_count) / _DEADLINE_BYTES_PER_SECOND

    def _record_wire_bytes(self, nbytes: float) -> None:
        self.wire_bytes += _SIZE_SMOOTHING * (nbytes - self.wire_bytes)

    def _save_chunk(
        self, batch: ChunkBatch, index: Index, chunk: EncodedChunk, pixels: Pixels
    ) -> None:
        """Write a chunk to the disk cache, where a bulk transfer does not displace viewed ones."""
        if self._disk_cache:
            if chunk.is_raw:
                stamp, chunk = chunk.header.stamp, compress_pixels(pixels, CompressionLevel.LZ4)
                chunk.header.stamp = stamp
            is_bulk = batch.request.priority == Priority.BULK
            self._disk_cache.store_chunk(index, chunk, is_expendable=is_bulk)

    def _complete_chunk(
        self, batch: ChunkBatch, index: Index, pixels: Pixels, stamp: bytes = b""
    ) -> None:
        self._cache.put_chunk(self._cache_key, index, pixels, stamp, self._get_snapshot(index))
        self.scheduler.deliver_chunk(batch, index, pixels)
