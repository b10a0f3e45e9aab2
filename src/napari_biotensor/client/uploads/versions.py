"""The pixels of a new version of a label set: those of its base, overlaid with patches."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.arrays.region import ProgressCallback, iter_blocks
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.client.uploads.input_array import UploadArray
from napari_biotensor.core import grid
from napari_biotensor.core.axes import normalize_label
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.label_sets import get_label_set_layout, map_base_axes
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.array_ids import get_image_id, get_short_name

# Positions are often stored with few digits.
_GRID_TOLERANCE_PIXELS = 0.1


class LabelPatch(NamedTuple):
    """New labels for a box of a label set."""

    box: Box
    # Returns the labels of a box within `box`. The base shows through any masked pixel.
    read_box: Callable[[Box], Pixels]
    # No label of the patch is larger.
    max_label: int


class LabelVersion:
    """An array-like label set of `image`. Both `base` and `image` must include their metadata."""

    def __init__(
        self,
        connection: Connection,
        base: TensorInfo,
        image: TensorInfo,
        patches: Sequence[LabelPatch] = (),
    ) -> None:
        if get_image_id(base.array_id) != image.array_id or base.dtype.kind not in "biu":
            raise InvalidRequestError(
                f"base must be a label set of {image.array_id!r}; got {base.array_id!r}.",
                "bad_base",
            )
        self.base = base
        self.dim_labels, self.shape = get_label_set_layout(image.dim_labels, image.shape)
        self.ndim = len(self.shape)
        max_label = max((patch.max_label for patch in patches), default=0)
        self.dtype = np.promote_types(f"u{base.dtype.itemsize}", np.min_scalar_type(max_label))
        self._base_axes = map_base_axes(base.dim_labels, base.shape, self.dim_labels, self.shape)
        _check_grid(base, image)
        self._view = LazyView(LevelReader(connection, base, base.pyramid[0]))
        self._patches = patches
        # A spatial index of the patches, on a grid whose cells are as large as the largest one.
        patch_shapes = [grid.get_box_shape(patch.box) for patch in patches]
        self._cell_shape = tuple(map(max, zip(*patch_shapes, strict=True))) or self.shape
        self._patch_indices_by_cell: dict[Index, list[int]] = {}
        for patch_index, patch in enumerate(patches):
            for cell in product(*grid.get_chunk_ranges(patch.box, self._cell_shape)):
                self._patch_indices_by_cell.setdefault(cell, []).append(patch_index)

    def to_upload_array(self) -> UploadArray:
        return UploadArray(self, self.dim_labels, self.shape, self.dtype, tuple(range(self.ndim)))

    def find_max_label(self, progress: ProgressCallback) -> int:
        """Return a bound on the labels of the base. Unless the server has one, read all of it."""
        if self.base.max_label is not None:
            return self.base.max_label
        return max(
            int(block.max()) for _, block in iter_blocks(self._view, progress, Priority.BULK)
        )

    def list_patched_chunks(self, chunk_shape: Shape) -> list[Index]:
        ranges = (grid.get_chunk_ranges(patch.box, chunk_shape) for patch in self._patches)
        return sorted({index for chunk_ranges in ranges for index in product(*chunk_ranges)})

    def read_base(self, box: Box) -> Pixels:
        """Return the labels of the base, and 0 for planes that the image has gained since."""
        pixels = np.zeros(grid.get_box_shape(box), self.dtype)
        shape = [1 if isinstance(axis, str) else self.base.shape[axis] for axis in self._base_axes]
        overlap = grid.intersect_boxes(box, grid.make_full_box(shape))
        if min(grid.get_box_shape(overlap)) < 1:
            return pixels
        spans = dict(zip(self._base_axes, overlap, strict=True))
        base_box = tuple(spans.get(axis, slice(0, 1)) for axis in range(len(self.base.shape)))
        values = self._view.select_box(base_box).read_pixels(Priority.READ)
        if values.dtype.kind == "i" and values.min() < 0:
            raise InvalidRequestError(
                f"Labels must be non-negative; the base has {values.min()}.", "bad_labels"
            )
        order = [axis for axis in self._base_axes if isinstance(axis, int)]
        values = np.moveaxis(values, order, range(len(order))).reshape(grid.get_box_shape(overlap))
        pixels[grid.to_relative_box(overlap, grid.get_box_start(box))] = values
        return pixels

    def __getitem__(self, box: Box) -> Pixels:
        pixels = self.read_base(box)
        for patch in self._list_nearby_patches(box):
            overlap = grid.intersect_boxes(box, patch.box)
            if min(grid.get_box_shape(overlap)) > 0:
                values = patch.read_box(overlap)
                target = pixels[grid.to_relative_box(overlap, grid.get_box_start(box))]
                np.copyto(target, np.ma.getdata(values), "unsafe", ~np.ma.getmaskarray(values))
        return pixels

    def _list_nearby_patches(self, box: Box) -> Sequence[LabelPatch]:
        """Return, in their order, a superset of the patches that intersect `box`."""
        ranges = grid.get_chunk_ranges(box, self._cell_shape)
        if math.prod(map(len, ranges)) > len(self._patches):
            return self._patches
        indices = {
            i for cell in product(*ranges) for i in self._patch_indices_by_cell.get(cell, ())
        }
        return [self._patches[index] for index in sorted(indices)]


def to_patch(array: UploadArray, base_dtype: np.dtype[np.generic]) -> LabelPatch:
    """Return the foreground of the label set `array` as a patch."""

    def read_box(box: Box) -> Pixels:
        return array.convert_block(array.data[array.to_input_box(box)], grid.get_box_shape(box))

    patch = LabelPatch(array.foreground_box or grid.make_full_box(array.shape), read_box, 0)
    if array.dtype.itemsize <= base_dtype.itemsize:
        return patch
    block_shape = (*(1,) * (len(array.shape) - 2), 4096, 4096)[-len(array.shape) :]
    blocks = (read_box(box) for _, box in grid.iter_tiles(patch.box, block_shape))
    return patch._replace(max_label=max(int(block.max()) for block in blocks))


def _check_grid(base: TensorInfo, image: TensorInfo) -> None:
    """Raise if `base` is displayed elsewhere than a version would be, on the image's pixels."""
    image_sizes = dict(
        zip(
            *get_label_set_layout(list(map(normalize_label, image.dim_labels)), image.shape),
            strict=True,
        )
    )
    sizes = dict(zip(map(normalize_label, base.dim_labels), base.shape, strict=True))
    # Unlike an upload whose image has grown, a file's single plane applies to all of the image's.
    has_all_planes = base.upload_status or all(sizes.get(k, 1) == v for k, v in image_sizes.items())
    own = get_transform(base, image)
    expected = get_transform(image).select_axes(base.dim_labels)
    long_axes = np.greater(base.shape, 1)
    corners = np.vstack([np.zeros(len(base.shape)), np.diag(np.subtract(base.shape, 1))])
    world_points = corners @ own.matrix.T + own.offset
    pixels = np.linalg.solve(expected.matrix, (world_points - expected.offset).T).T
    if (
        not has_all_planes
        or abs(pixels - corners)[:, long_axes].max(initial=0) > _GRID_TOLERANCE_PIXELS
    ):
        raise InvalidRequestError(
            f"{get_short_name(base.array_id)!r} has other planes, pixel sizes or offsets than its "
            "image, so it cannot have versions.",
            "bad_base",
        )
