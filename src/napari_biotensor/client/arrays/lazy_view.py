"""Lazy basic indexing: a selection of one level, whose pixels are read on demand."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.system.cancellation import CancellationToken

# Neighboring blocks are prefetched once dask has read more than this many blocks of a view.
_BLOCK_PREFETCH_THRESHOLD = 4
# A direct read up to this size may be a viewer's, and goes before dask's and larger reads.
_MAX_VIEW_BYTES = 64 * 2**20


class RangeReader(Protocol):
    """An array that is read by one ascending range of indices per axis."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def chunk_shape(self) -> Shape: ...
    @property
    def tile_shape(self) -> Shape: ...
    @property
    def block_shape(self) -> Shape: ...

    def read_ranges(
        self, ranges: Sequence[range], priority: Priority, cancellation: CancellationToken | None
    ) -> Pixels: ...

    def prefetch_next(self, ranges: Sequence[range]) -> None: ...
    def prefetch_blocks(self, ranges: Sequence[range], bounds: Sequence[range]) -> None: ...


@dataclass(frozen=True)
class NewAxis:
    """An axis that the reader does not have, along which the pixels are broadcast."""

    size: int = 1


# A view has one int or range for each axis of its reader, with any new axes in between.
AxisIndexer = int | range | NewAxis


class LazyView:
    """The selection `indexers` of the pixels of `reader`; by default, all of them."""

    def __init__(self, reader: RangeReader, indexers: Sequence[AxisIndexer] | None = None) -> None:
        self.reader = reader
        self.indexers = tuple(map(range, reader.shape) if indexers is None else indexers)
        self.dtype = reader.dtype
        self.shape: Shape = tuple(
            indexer.size if isinstance(indexer, NewAxis) else len(indexer)
            for indexer in self.indexers
            if not isinstance(indexer, int)
        )
        self.ndim = len(self.shape)
        self._block_read_count = 0

    @property
    def name(self) -> str:
        """The dask name: a hash of the reader's name and the selection."""
        selection = repr((self.reader.name, self.indexers)).encode()
        return f"biotensor-{hashlib.blake2b(selection, digest_size=16).hexdigest()}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def tile_chunks(self) -> tuple[tuple[int, ...], ...]:
        """The reader's smallest units of transfer, in the form of dask's `chunks`."""
        return self.get_dask_chunks(self.reader.tile_shape)

    def get_dask_chunks(self, chunk_shape: Shape) -> tuple[tuple[int, ...], ...]:
        """Return the view's dask `chunks` for a grid of `chunk_shape` on the reader's axes."""
        chunk_sizes = iter(chunk_shape)
        chunks = []
        for indexer in self.indexers:
            if isinstance(indexer, NewAxis):
                chunks.append((1,) * indexer.size or (0,))
            elif isinstance(indexer, range):
                chunks.append(_count_indices_per_chunk(indexer, next(chunk_sizes)))
            else:
                next(chunk_sizes)
        return tuple(chunks)

    def apply_index(self, key: Any) -> "LazyView | None":
        """Return the view that `key` selects, or None if `key` is not a basic index."""
        items = list(key) if isinstance(key, tuple) else [key]
        if not all(map(_is_basic_index, items)):
            return None
        indexed_ndim = sum(item is not None and item is not Ellipsis for item in items)
        if indexed_ndim > self.ndim or items.count(Ellipsis) > 1:
            raise IndexError(f"too many indices for an array of {self.ndim} dimensions")
        position = items.index(Ellipsis) if Ellipsis in items else len(items)
        items[position : position + 1] = [slice(None)] * (self.ndim - indexed_ndim)
        indexers: list[AxisIndexer] = []
        remaining_indexers = iter(self.indexers)
        for item in items:
            if item is None:
                indexers.append(NewAxis())
                continue
            # An axis with an integer indexer is not an axis of this view.
            while isinstance(indexer := next(remaining_indexers), int):
                indexers.append(indexer)
            indices = range(indexer.size) if isinstance(indexer, NewAxis) else indexer
            if not isinstance(item, slice) and not -len(indices) <= item < len(indices):
                raise IndexError(
                    f"index {item} is out of bounds for an axis of size {len(indices)}"
                )
            if isinstance(indexer, range):
                indexers.append(indexer[item] if isinstance(item, slice) else indexer[int(item)])
            elif isinstance(item, slice):
                indexers.append(NewAxis(len(indices[item])))
        return LazyView(self.reader, [*indexers, *remaining_indexers])

    def select_box(self, box: Box) -> "LazyView":
        """Return the view of `box`, which is in the coordinates of this view."""
        view = self.apply_index(box)
        assert view is not None
        return view

    def read_pixels(
        self, priority: Priority = Priority.READ, cancellation: CancellationToken | None = None
    ) -> Pixels:
        """Read the selection."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        pixels = self.reader.read_ranges(self.get_source_ranges(), priority, cancellation)
        return self.arrange_pixels(pixels)

    def arrange_pixels(self, pixels: Pixels) -> Pixels:
        """Convert the reader's `pixels` at `get_source_ranges` to the axes of this view."""
        pixels = pixels[(*map(_get_output_index, self.indexers), ...)]
        return pixels if pixels.shape == self.shape else np.broadcast_to(pixels, self.shape).copy()

    def read_interactively(self) -> Pixels:
        """Read the selection ahead of computations, and prefetch the predicted next selections."""
        pixels = self.read_pixels(
            Priority.VISIBLE if self.nbytes <= _MAX_VIEW_BYTES else Priority.READ
        )
        if pixels.size:
            self.reader.prefetch_next(self.get_source_ranges())
        return pixels

    def __getitem__(self, key: Any) -> Pixels:
        """Read the pixels at `key`. dask calls this for each block."""
        view = self.apply_index(key)
        if view is None:
            return np.asarray(self.read_pixels()[key])
        self._block_read_count += 1
        # After several blocks, dask is likely to read all of them. A copy of the view in a worker
        # process reads only one block, so it never prefetches the blocks of other workers.
        if self._block_read_count > _BLOCK_PREFETCH_THRESHOLD and 0 not in view.shape:
            self.reader.prefetch_blocks(view.get_source_ranges(), self.get_source_ranges())
        return view.read_pixels()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyView, (self.reader, self.indexers)

    def get_source_ranges(self) -> list[range]:
        """Return the selected indices along each axis of the reader, in ascending order."""
        ranges = []
        for indexer in self.indexers:
            if isinstance(indexer, int):
                ranges.append(range(indexer, indexer + 1))
            elif isinstance(indexer, range):
                ranges.append(indexer if indexer.step > 0 else indexer[::-1])
        return ranges


def _get_output_index(indexer: AxisIndexer) -> int | slice | None:
    """Return the NumPy index that inserts, drops or reverses an axis of the reader's output."""
    if isinstance(indexer, NewAxis):
        return None
    if isinstance(indexer, int):
        return 0
    return slice(None, None, 1 if indexer.step > 0 else -1)


def _is_basic_index(item: Any) -> bool:
    if isinstance(item, slice):
        return all(
            value is None or _is_integer(value) for value in (item.start, item.stop, item.step)
        )
    return item is None or item is Ellipsis or _is_integer(item)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _count_indices_per_chunk(indices: range, chunk_size: int) -> tuple[int, ...]:
    """Return the number of `indices` in each chunk that has any, in the order of `indices`."""
    if indices.step != 1:
        groups = groupby(indices, lambda index: index // chunk_size)
        return tuple(len(list(group)) for _, group in groups) or (0,)
    first_count = min(len(indices), chunk_size - indices.start % chunk_size)
    full_chunk_count, last_count = divmod(len(indices) - first_count, chunk_size)
    counts = (first_count,) + (chunk_size,) * full_chunk_count
    return (*counts, last_count) if last_count else counts
