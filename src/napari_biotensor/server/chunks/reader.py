"""Read the pixels of chunks, through a cache of the cells that are expensive to produce."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import floordiv
from threading import Condition, Lock

import numpy as np
from cachetools import LRUCache, cachedmethod

from napari_biotensor.core import grid
from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.errors import ReadError
from napari_biotensor.server.chunks.computed_levels import (
    compute_chunk,
    find_cached_finer_level,
    should_cache_on_disk,
)
from napari_biotensor.server.chunks.request import LevelRequest
from napari_biotensor.server.tensors.served_tensor import ServedLevel
from napari_biotensor.system.directories import get_cache_directory
from napari_biotensor.system.disk_cache import DiskCache

MEMORY_CACHE_BYTES = 256 * 2**20
_DISK_CACHE_BYTES = 4 * 2**30
# Threads that each read more small files than this spend most of their time competing for the GIL.
_MAX_PARALLEL_FILES = 32


class ChunkReader:
    """Reads and computes chunks. Cached cells are keyed by their stamps, so none is ever stale.

    `record_decode_rate` receives the array id, byte count and duration of each stored read.
    """

    def __init__(self, record_decode_rate: Callable[[str, int, float], None]) -> None:
        # The number of steps that all computations have completed.
        self.step_count = 0
        self.record_decode_rate = record_decode_rate
        self._memory_cache: LRUCache[object, Pixels] = LRUCache(
            MEMORY_CACHE_BYTES, getsizeof=lambda pixels: pixels.nbytes + 1024
        )
        self._cache_condition = Condition()
        self._small_files_lock = Lock()
        self._disk_cache = DiskCache(get_cache_directory() / "levels-1", _DISK_CACHE_BYTES)

    def read_chunks(
        self, request: LevelRequest, boxes: Sequence[Box]
    ) -> tuple[list[Pixels], list[bytes]]:
        """Return the pixels and the stamps of the chunks at `boxes`, which belong to one run."""
        level = request.level
        run_box = grid.unite_boxes(boxes)
        if request.should_cache_cells:
            has_many_files = (
                level.source.is_assembled and len(level.list_files(run_box)) > _MAX_PARALLEL_FILES
            )
            with self._small_files_lock if has_many_files else nullcontext():
                pixels, stamps = self._read_cells(request, run_box, boxes)
        else:
            start_time = time.perf_counter()
            read_box = partial(level.source.read_box, run_box)
            pixels, (*stamps, _) = level.read_verified(read_box, [*boxes, run_box], request.version)
            pixels = pixels.astype(to_native_dtype(pixels.dtype), copy=False)
            duration = time.perf_counter() - start_time
            self.record_decode_rate(level.served.array_id, pixels.nbytes, duration)
        run_start = grid.get_box_start(run_box)
        return [np.asarray(pixels[grid.to_relative_box(box, run_start)]) for box in boxes], stamps

    def get_cache_statistics(self) -> dict[str, int]:
        """Return the reply to `cache_stats`, which describes the memory cache."""
        cache = self._memory_cache
        counts = self._get_cell.cache_info()
        return {
            "total_entries": len(cache),
            "total_bytes": int(cache.currsize),
            "hits": counts.hits,
            "misses": counts.misses,
            "max_bytes": int(cache.maxsize),
        }

    def _read_cells(
        self, request: LevelRequest, run_box: Box, boxes: Sequence[Box]
    ) -> tuple[Pixels, list[bytes]]:
        """Return the pixels of `run_box`, and the stamps of `boxes`."""
        level, cell_shape = request.level, request.cell_shape
        overlaps = dict(grid.iter_tiles(run_box, cell_shape))
        cell_boxes = [grid.get_chunk_box(i, cell_shape, level.level.shape) for i in overlaps]
        if cell_boxes == list(boxes):
            stamps = 2 * level.fetch_stamps(boxes, request.version)
        else:
            stamps = level.fetch_stamps([*cell_boxes, *boxes], request.version)
        parts = [
            self._get_cell(request, index, box, stamp)[
                grid.to_relative_box(overlap, grid.get_box_start(box))
            ]
            for (index, overlap), box, stamp in zip(
                overlaps.items(), cell_boxes, stamps, strict=False
            )
        ]
        pixels = parts[0]
        if len(parts) > 1:
            pixels = np.empty(grid.get_box_shape(run_box), pixels.dtype)
            for overlap, part in zip(overlaps.values(), parts, strict=True):
                pixels[grid.to_relative_box(overlap, grid.get_box_start(run_box))] = part
        return pixels, stamps[len(cell_boxes) :]

    @cachedmethod(
        lambda self: self._memory_cache,
        key=lambda _, request, index, box, stamp: _make_cache_key(request.level, box, stamp),
        condition=lambda self: self._cache_condition,
        info=True,
    )
    def _get_cell(self, request: LevelRequest, index: Index, box: Box, stamp: bytes) -> Pixels:
        """Return a cell from the memory cache or the disk cache, or else read or compute it."""
        level, version = request.level, request.version
        if not level.is_derived:
            return level.read_source(box, version)

        def start_step() -> None:
            if request.cancel_event.is_set():
                raise ReadError(f"The computation of chunk {index} was cancelled.")
            self.step_count += 1

        if not should_cache_on_disk(level):
            return compute_chunk(level, index, version, start_step, None)
        if entry := self._disk_cache.load_entry("", _make_cache_key(level, box, stamp)):
            dtype = to_native_dtype(level.served.tensor.dtype)
            return np.frombuffer(entry, dtype).reshape(grid.get_box_shape(box))
        store_chunk = partial(self._store_chunk, version)
        if not (level.served.origin_token and level.level.method == NEAREST):
            return compute_chunk(level, index, version, start_step, store_chunk)
        if not any(map(os.path.exists, level.list_files(box))):
            level.served.version.verify_token(version)
            return np.zeros(grid.get_box_shape(box), level.served.tensor.dtype)
        if not (finer_level := find_cached_finer_level(level)):
            return compute_chunk(level, index, version, start_step, store_chunk)
        # Of a new version of a label set, only the finer cells that have changed are not cached.
        ratios = tuple(map(floordiv, level.level.factors, finer_level.level.factors))
        finer_box = grid.upscale_box(box, ratios, finer_level.level.shape)
        finer_request = replace(request, level=finer_level, chunk_shape=finer_level.chunk_shape)
        pixels, _ = self._read_cells(finer_request, finer_box, [])
        pixels = pixels[tuple(slice(None, None, ratio) for ratio in ratios)].copy()
        store_chunk(level, index, pixels)
        return pixels

    def _store_chunk(
        self, version: bytes, level: ServedLevel, index: Index, pixels: Pixels
    ) -> None:
        box = level.get_chunk_box(index)
        (stamp,) = level.served.version.stamp_chunks(version, [level.list_files(box)])
        content = np.ravel(pixels).view(np.uint8).data
        self._disk_cache.store_entry("", _make_cache_key(level, box, stamp), [content])
        self._disk_cache.evict_entries()


def _make_cache_key(level: ServedLevel, box: Box, stamp: bytes) -> object:
    bounds = grid.get_box_start(box), grid.get_box_stop(box)
    name = level.served.origin_token or level.served.array_id
    return name, level.level.factors, level.level.method, bounds, stamp
