"""Build a `StoredLevel` from individual frames or from other levels."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_biotensor.core import grid
from napari_biotensor.core.absent_planes import ABSENT_PLANE
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import StoredLevel, Tensor


def make_frame_level(
    stack_shape: Shape,
    frame_shape: Shape,
    dtype: np.dtype[Any],
    read_frame: Callable[[Index, Box], Pixels],
    frame_block_shape: Shape | None = None,
) -> StoredLevel:
    """Return a level of shape `stack_shape + frame_shape` that is read frame by frame.

    `read_frame(index, box)` returns a box of the frame at `index` in the stack.
    `frame_block_shape` is the unit of decoding within a frame, and defaults to `frame_shape`.
    """
    stack_ndim = len(stack_shape)

    def read_box(box: Box) -> Pixels:
        stack_box, frame_box = box[:stack_ndim], box[stack_ndim:]
        pixels = np.empty(grid.get_box_shape(box), dtype)
        for output_index in np.ndindex(*pixels.shape[:stack_ndim]):
            index = tuple(span.start + i for span, i in zip(stack_box, output_index, strict=True))
            pixels[output_index] = read_frame(index, frame_box)
        return pixels

    block_shape = (*[1] * stack_ndim, *(frame_block_shape or frame_shape))
    return StoredLevel((*stack_shape, *frame_shape), block_shape, read_box)


def stack_levels(levels: Sequence[StoredLevel], dtype: np.dtype[Any]) -> StoredLevel:
    """Stack `levels`, which all have the same shape, along a new first axis."""
    first = levels[0]
    return make_frame_level(
        (len(levels),),
        first.shape,
        dtype,
        lambda index, box: levels[index[0]].read_box(box),
        first.block_shape,
    )


def convert_level(level: StoredLevel, convert_pixels: Callable[[Pixels], Pixels]) -> StoredLevel:
    """Return a level that applies `convert_pixels` to every box read from `level`."""
    return replace(level, read_box=lambda box: convert_pixels(level.read_box(box)), blocks=None)


def mark_absent_frames(level: StoredLevel, is_absent: ArrayLike, stack_shape: Shape) -> StoredLevel:
    """Return `level` with a flag for each frame of its leading axes `stack_shape`, in C order."""
    frame_ndim = len(level.shape) - len(stack_shape)
    mask = np.asarray(is_absent, bool).reshape(*stack_shape, *[1] * frame_ndim)
    return replace(level, absent_planes=mask if mask.any() else None)


def make_absent_error(path: str, cause: str = "was never acquired") -> ReadError:
    """Return the error for a plane that the file at `path` declares and does not contain."""
    return ReadError(f"This plane of {os.path.basename(path)} {cause}.", ABSENT_PLANE)


def convert_tensor(
    tensor: Tensor, dtype: np.dtype[Any], convert_pixels: Callable[[Pixels], Pixels]
) -> Tensor:
    """Return a tensor of `dtype` that applies `convert_pixels` to every box that is read."""
    levels = tuple(convert_level(level, convert_pixels) for level in tensor.levels)
    return replace(tensor, dtype=dtype, levels=levels)
