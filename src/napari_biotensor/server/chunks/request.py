"""A request for chunks, and its division into runs that are each read as one box."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import floordiv
from threading import Event

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box, Index, Shape
from napari_biotensor.server.tensors.served_tensor import ServedLevel

CORE_COUNT = min(os.cpu_count() or 1, 8)
# Few long runs have the lowest overhead, but every core should get a run.
_MIN_RUN_BYTES = 2**20
_MAX_RUN_CHUNKS = 64

# The positions of some chunks in `LevelRequest.indices`.
Run = Sequence[int]


@dataclass(frozen=True)
class LevelRequest:
    """The chunks at `indices` in the grid `chunk_shape` of `level`, as they are in `version`."""

    level: ServedLevel
    chunk_shape: Shape
    indices: Sequence[Index]
    version: bytes
    cancel_event: Event = field(default_factory=Event)

    @cached_property
    def boxes(self) -> list[Box]:
        shape = self.level.level.shape
        return [grid.get_chunk_box(index, self.chunk_shape, shape) for index in self.indices]

    @cached_property
    def cell_shape(self) -> Shape:
        """The shape of the smallest box that is read without decoding any pixel twice."""
        level = self.level
        if level.is_derived:
            return level.chunk_shape
        block_shape = map(min, level.source.block_shape, level.chunk_shape)
        return tuple(map(max, block_shape, self.chunk_shape))

    @cached_property
    def should_cache_cells(self) -> bool:
        """Whether cells are computed, or contain other planes, which later requests will need."""
        tensor = self.level.served.tensor
        plane_axes = axes.get_plane_axes(tensor.dim_labels, tensor.shape)
        return self.level.is_derived or any(
            cell_size > size and axis not in plane_axes
            for axis, (cell_size, size) in enumerate(
                zip(self.cell_shape, self.chunk_shape, strict=True)
            )
        )

    def split_into_runs(self, max_run_bytes: int) -> list[Run]:
        """Return the chunks of each cell, or else, in order, runs that fill their bounding box."""
        if self.cell_shape == self.chunk_shape:
            return list(self._iter_dense_runs(0 if self.level.is_derived else max_run_bytes))
        runs_by_cell: dict[Index, list[int]] = {}
        for position, box in enumerate(self.boxes):
            cell_index = tuple(map(floordiv, grid.get_box_start(box), self.cell_shape))
            runs_by_cell.setdefault(cell_index, []).append(position)
        return list(runs_by_cell.values())

    def _iter_dense_runs(self, max_run_bytes: int) -> Iterator[Run]:
        indices = self.indices
        chunk_bytes = math.prod(self.chunk_shape) * self.level.served.tensor.dtype.itemsize
        bytes_per_core = max(len(indices) * chunk_bytes // CORE_COUNT, _MIN_RUN_BYTES)
        run_bytes = min(bytes_per_core, max_run_bytes)
        max_length = max(1, min(run_bytes // chunk_bytes, _MAX_RUN_CHUNKS))
        start = 0
        while start < len(indices):
            length = 1
            min_index = max_index = indices[start]
            for chunk_count, index in enumerate(indices[start : start + max_length], 1):
                min_index = tuple(map(min, min_index, index))
                max_index = tuple(map(max, max_index, index))
                box_shape = (high - low + 1 for low, high in zip(min_index, max_index, strict=True))
                if math.prod(box_shape) <= chunk_count:
                    length = chunk_count
            yield range(start, start + length)
            start += length
