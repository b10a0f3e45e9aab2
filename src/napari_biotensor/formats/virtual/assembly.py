"""The levels of a virtual tensor, which are assembled from its members when they are read.

At the factor f, each member is reduced by itself, and starts at its corner divided by f and
rounded. A later member replaces an earlier one, so no value mixes two members.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cachedmethod

from napari_biotensor.core import axes, grid
from napari_biotensor.core.downsampling import AREA, NEAREST, downsample_array
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.formats.model import StoredLevel, Tensor
from napari_biotensor.formats.stored_levels import list_exact_factors

# Every level of a plate reads all of its fields, so the overview should need only one level.
_MAX_COARSEST_SIDE = 2048
# The sides of a block of a reduced level, and the limit on the pixels that are read for one.
_MIN_BLOCK_SIDE, _BLOCK_SIDE, _MAX_BLOCK_SIDE = 64, 256, 1024
_MAX_SOURCE_PIXELS = 2**24
# The side of the parts in which a member is read and reduced.
_MAX_READ_SIDE = 4096
_MAX_LISTED_FILES = 2**16
_FILE_LISTS_LOCK = Lock()


class Member(NamedTuple):
    """The box that a tensor fills in a virtual tensor, whose last axes are the tensor's."""

    corner: Index
    shape: Shape
    # Opens the tensor, or raises `ReadError`.
    load_tensor: Callable[[], Tensor]
    # The tensor's only file, if listing its files should not open it.
    file: str = ""


@dataclass(frozen=True)
class Assembly:
    """A virtual tensor's members, each of which has the axes and the dtype of `template`."""

    template: Tensor
    shape: Shape
    # Returns the members that may intersect a box of level 0, bottom member first.
    find_members: Callable[[Box], Iterable[Member]]
    is_label_set: bool = False
    # Whether members share a plane. The absent planes of a member are then gaps.
    is_tiled: bool = False

    def build_levels(self) -> tuple[StoredLevel, ...]:
        """Return a level for each in-plane level of `template` and, if tiled, coarser ones."""
        plane_axes = self._get_plane_axes()
        level_factors = [
            factors
            for factors in list_exact_factors(self.template)
            if factors and all(f == 1 or axis in plane_axes for axis, f in enumerate(factors))
        ]
        stack_ndim = len(self.shape) - len(self.template.shape)
        while self.is_tiled and any(
            self.shape[stack_ndim + axis] > _MAX_COARSEST_SIDE * level_factors[-1][axis]
            for axis in plane_axes
        ):
            pairs = enumerate(level_factors[-1])
            level_factors.append(tuple(2 * f if axis in plane_axes else f for axis, f in pairs))
        return tuple(self._build_level((1,) * stack_ndim + factors) for factors in level_factors)

    def _get_plane_axes(self) -> tuple[int, ...]:
        return axes.get_plane_axes(self.template.dim_labels, self.template.shape)

    def _build_level(self, factors: Shape) -> StoredLevel:
        template, shape = self.template, grid.ceil_div(self.shape, factors)
        stored, steps = _choose_level(template, factors[-len(template.shape) :])
        block_shape = stored.block_shape
        is_assembled = self.is_tiled and max(factors) > 1
        if is_assembled:
            block_shape = self._choose_block_shape(stored.block_shape, steps)
        return StoredLevel(
            shape,
            grid.clip_chunk_shape((1,) * (len(shape) - len(block_shape)) + block_shape, shape),
            partial(self._read_box, factors),
            partial(self._list_files, factors),
            tuple(map(float, factors)),
            is_assembled=is_assembled,
        )

    def _choose_block_shape(self, stored_block_shape: Shape, steps: Shape) -> Shape:
        """Return a block of one plane that is no smaller than a member's, if that costs little."""
        plane_axes = self._get_plane_axes()
        stored_side = max(stored_block_shape[axis] for axis in plane_axes)
        side = _BLOCK_SIDE
        while side < min(stored_side / max(steps), _MAX_BLOCK_SIDE):
            side *= 2
        while side > _MIN_BLOCK_SIDE and (side * max(steps)) ** 2 > _MAX_SOURCE_PIXELS:
            side //= 2
        return tuple(
            side if axis in plane_axes else size if axis > plane_axes[-1] else 1
            for axis, size in enumerate(self.template.shape)
        )

    def _iter_overlaps(self, factors: Shape, box: Box) -> Iterator[tuple[Member, Box, Box]]:
        """Yield each member in `box`, with the overlap relative to `box` and to its own level."""
        # Rounding can move a member by one pixel of the level.
        search_box = tuple(
            slice((span.start - (f > 1)) * f, (span.stop + (f > 1)) * f)
            for span, f in zip(box, factors, strict=True)
        )
        for member in self.find_members(search_box):
            output_box, member_box = [], []
            for span, corner, size, f in zip(
                box, member.corner, member.shape, factors, strict=True
            ):
                origin = (corner + f // 2) // f
                start, stop = max(span.start, origin), min(span.stop, origin - (-size // f))
                if start >= stop:
                    break
                output_box.append(slice(start - span.start, stop - span.start))
                member_box.append(slice(start - origin, stop - origin))
            else:
                yield member, tuple(output_box), tuple(member_box[-len(self.template.shape) :])

    def _read_box(self, factors: Shape, box: Box) -> Pixels:
        pixels = np.zeros(grid.get_box_shape(box), to_native_dtype(self.template.dtype))
        for member, output_box, member_box in self._iter_overlaps(factors, box):
            tensor = member.load_tensor()
            stored, steps = _choose_level(tensor, factors[-len(member_box) :])
            output = pixels[output_box][(0,) * (len(box) - len(member_box))]
            member_start = grid.get_box_start(member_box)
            for part in self._split_box(tensor, member_box, steps):
                output[grid.to_relative_box(part, member_start)] = _read_reduced(
                    stored, steps, part, NEAREST if self.is_label_set else AREA
                )
        return pixels

    def _split_box(self, tensor: Tensor, box: Box, steps: Shape) -> list[Box]:
        """Split `box` of a member into parts of bounded cost, and leave out any gaps."""
        mask = tensor.levels[0].absent_planes if self.is_tiled else None
        part_shape = [
            max(1, _MAX_READ_SIDE // step) if step > 1 else span.stop
            for span, step in zip(box, steps, strict=True)
        ]
        if mask is None:
            is_one_part = all(span.stop <= size for span, size in zip(box, part_shape, strict=True))
            return [box] if is_one_part else [part for _, part in grid.iter_tiles(box, part_shape)]
        part_shape = np.where(np.greater(mask.shape, 1), 1, part_shape).tolist()
        parts = grid.iter_tiles(box, part_shape)
        return [part for index, part in parts if not mask[tuple(np.mod(index, mask.shape))]]

    @cached_property
    def _file_lists(self) -> "LRUCache[object, list[str]]":
        return LRUCache(_MAX_LISTED_FILES, getsizeof=lambda files: len(files) + 1)

    # The files of a chunk are needed before and after each read, and can be hundreds.
    @cachedmethod(
        lambda self: self._file_lists,
        lambda _, factors, box: (factors, grid.get_box_start(box), grid.get_box_stop(box)),
        lambda _: _FILE_LISTS_LOCK,
    )
    def _list_files(self, factors: Shape, box: Box) -> list[str]:
        files: list[str] = []
        for member, _, member_box in self._iter_overlaps(factors, box):
            if member.file:
                files.append(member.file)
            else:
                stored, steps = _choose_level(member.load_tensor(), factors[-len(member_box) :])
                files += stored.list_files(_to_stored_box(stored, steps, member_box))
        return files


def index_members(members: Sequence[Member]) -> Callable[[Box], Iterable[Member]]:
    """Return the `Assembly.find_members` of a list."""
    starts = np.array([member.corner for member in members])
    stops = starts + [member.shape for member in members]

    def find_members(box: Box) -> Iterable[Member]:
        overlaps = (starts < grid.get_box_stop(box)) & (stops > grid.get_box_start(box))
        return map(members.__getitem__, np.flatnonzero(overlaps.all(axis=1)).tolist())

    return find_members


def _choose_level(tensor: Tensor, factors: Shape) -> tuple[StoredLevel, Shape]:
    """Return the coarsest level that can be reduced to `factors`, and the remaining factors."""
    for level, stored in zip(
        reversed(tensor.levels), list_exact_factors(tensor)[::-1], strict=True
    ):
        if stored and not any(map(int.__mod__, factors, stored)):
            return level, tuple(map(int.__floordiv__, factors, stored))
    raise AssertionError("Level 0 can be reduced by any factors.")


def _to_stored_box(level: StoredLevel, steps: Shape, box: Box) -> Box:
    """A level whose size was rounded down lacks the last pixel, for which its own last is used."""
    return tuple(
        slice(min(span.start, (size - 1) // step) * step, min(span.stop * step, size))
        for span, step, size in zip(box, steps, level.shape, strict=True)
    )


def _read_reduced(level: StoredLevel, steps: Shape, box: Box, method: str) -> Pixels:
    stored_pixels = level.read_box(_to_stored_box(level, steps, box))
    stored_pixels = stored_pixels.astype(to_native_dtype(stored_pixels.dtype), copy=False)
    pixels = downsample_array(stored_pixels, steps, method)
    if pixels.shape == (shape := grid.get_box_shape(box)):
        return pixels
    return np.pad(pixels, [(0, count) for count in np.subtract(shape, pixels.shape)], "edge")
