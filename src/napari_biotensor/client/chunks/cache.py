"""The in-memory cache of decoded chunks."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from threading import Lock

from cachetools import LRUCache

from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.system.allocator import release_free_memory

DEFAULT_CAPACITY = 2**30
# Charged for each entry, so that the number of tiny chunks is bounded too.
_ENTRY_OVERHEAD = 1024
# Freed memory is returned to the system after this many bytes have been evicted.
_RELEASE_INTERVAL_BYTES = 128 * 2**20

# The number of snapshots that a chunk is remembered to belong to.
_MAX_SNAPSHOTS = 4

ChunkKey = tuple[Hashable, Index]


@dataclass(frozen=True, slots=True)
class CachedChunk:
    """Pixels, and the versions of their tensor that they belong to."""

    pixels: Pixels
    stamp: bytes
    # By snapshot, the time at which the server last confirmed the pixels.
    validation_times: dict[bytes, float]


class ChunkCache:
    """A thread-safe LRU cache, keyed by level and chunk index."""

    def __init__(self, max_bytes: int = DEFAULT_CAPACITY) -> None:
        self._lock = Lock()
        self._chunks: LRUCache[ChunkKey, CachedChunk] = LRUCache(max_bytes, _get_entry_size)
        self._evicted_bytes = 0

    @property
    def max_bytes(self) -> int:
        return int(self._chunks.maxsize)

    @property
    def used_bytes(self) -> int:
        return int(self._chunks.currsize)

    def set_capacity(self, max_bytes: int) -> None:
        """Change the capacity, and keep the most recently used chunks that fit."""
        with self._lock:
            previous, self._chunks = self._chunks, LRUCache(max_bytes, _get_entry_size)
            while previous:
                self._store_chunk(*previous.popitem())

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()

    def get_chunks(self, level_key: Hashable, indices: Iterable[Index]) -> dict[Index, CachedChunk]:
        """Return those of `indices` that are cached, of any snapshot."""
        with self._lock:
            chunks = self._chunks
            return {i: chunks[level_key, i] for i in indices if (level_key, i) in chunks}

    def put_chunk(
        self, level_key: Hashable, index: Index, pixels: Pixels, stamp: bytes, snapshot: bytes
    ) -> None:
        """Store `pixels`, which the server has just confirmed to belong to `snapshot`."""
        with self._lock:
            previous = self._chunks.get((level_key, index))
            times = previous.validation_times if previous and previous.stamp == stamp else {}
            times = dict([*times.items(), (snapshot, time.perf_counter())][-_MAX_SNAPSHOTS:])
            chunk = CachedChunk(pixels, stamp, times)
            self._store_chunk((level_key, index), chunk)
        # Not locked: an update that is lost in a race only delays the release.
        if self.used_bytes + _get_entry_size(chunk) > self.max_bytes:
            self._evicted_bytes += pixels.nbytes
        if self._evicted_bytes > _RELEASE_INTERVAL_BYTES:
            self._evicted_bytes = 0
            release_free_memory()

    def _store_chunk(self, key: ChunkKey, chunk: CachedChunk) -> None:
        if _get_entry_size(chunk) <= self._chunks.maxsize:
            self._chunks[key] = chunk


def _get_entry_size(chunk: CachedChunk) -> int:
    # Arrow's allocator rounds up by as much as an eighth.
    return chunk.pixels.nbytes + chunk.pixels.nbytes // 8 + _ENTRY_OVERHEAD
