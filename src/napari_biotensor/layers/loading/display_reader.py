"""The range reader that backs a layer's arrays."""

from collections.abc import Sequence
from operator import mul
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.errors import BiotensorError
from napari_biotensor.system.cancellation import CancellationToken

if TYPE_CHECKING:
    from napari_biotensor.layers.loading.layer_binding import LayerBinding


class DisplayReader:
    """Reads a level in a dtype that napari can display, and emits `read_failed` on errors.

    Each index of the level is repeated `repeats[axis]` times on average, which results in `shape`.
    """

    def __init__(
        self,
        reader: LevelReader,
        shape: Shape,
        repeats: tuple[float, ...],
        is_labels: bool,
        binding: "LayerBinding | None" = None,
    ) -> None:
        self.shape = shape
        self.binding = binding
        self.dtype: np.dtype[np.generic] = np.empty(0, reader.dtype).real.dtype
        if is_labels and self.dtype.kind == "b":
            self.dtype = np.dtype(np.uint8)
        self.name = f"{reader.name}-{repeats}-{self.dtype}"
        self.level_reader = reader
        self._repeats = repeats
        self._is_labels = is_labels

    @property
    def chunk_shape(self) -> Shape:
        return self._repeat_shape(self.level_reader.chunk_shape)

    @property
    def tile_shape(self) -> Shape:
        return self._repeat_shape(self.level_reader.tile_shape)

    @property
    def block_shape(self) -> Shape:
        return self._repeat_shape(self.level_reader.block_shape)

    def __reduce__(self) -> tuple[object, ...]:
        return DisplayReader, (self.level_reader, self.shape, self._repeats, self._is_labels)

    def prefetch_next(self, ranges: Sequence[range]) -> None:
        self.level_reader.prefetch_next(self.to_level_ranges(ranges))

    def prefetch_blocks(self, ranges: Sequence[range], bounds: Sequence[range]) -> None:
        self.level_reader.prefetch_blocks(
            self.to_level_ranges(ranges), self.to_level_ranges(bounds)
        )

    def read_ranges(
        self, ranges: Sequence[range], priority: Priority, cancellation: CancellationToken | None
    ) -> Pixels:
        """Read `ranges`, which index `shape`."""
        try:
            pixels = self.level_reader.read_ranges(
                self.to_level_ranges(ranges), priority, cancellation
            )
        except BiotensorError as error:
            if self.binding:
                self.binding.tensor.read_failed.emit(self.binding.tensor, error)
            raise
        return self.convert_pixels(pixels, ranges)

    def to_level_ranges(self, ranges: Sequence[range]) -> list[range]:
        return self._map_to_level(ranges)[0]

    def convert_pixels(self, pixels: Pixels, ranges: Sequence[range]) -> Pixels:
        """Convert the level's `pixels` to those at `ranges`, and complex values to magnitudes."""
        _, level_indices = self._map_to_level(ranges)
        for axis, indices in level_indices.items():
            pixels = pixels.take(indices - indices[0], axis)
        return np.abs(pixels) if pixels.dtype.kind == "c" else pixels.astype(self.dtype, copy=False)

    def _repeat_shape(self, shape: Shape) -> Shape:
        return tuple(map(round, map(mul, shape, self._repeats)))

    def _map_to_level(
        self, ranges: Sequence[range]
    ) -> tuple[list[range], dict[int, NDArray[np.intp]]]:
        """Return the level's ranges to read and, per repeated axis, each index's level index."""
        level_indices = {
            axis: np.minimum(
                (np.add(ranges[axis], 0.5) // repeat).astype(np.intp),
                self.level_reader.shape[axis] - 1,
            )
            for axis, repeat in enumerate(self._repeats)
            if repeat > 1
        }
        level_ranges = list(ranges)
        for axis, indices in level_indices.items():
            level_ranges[axis] = range(indices[0], indices[-1] + 1)
        return level_ranges, level_indices
