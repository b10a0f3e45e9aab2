"""Planes that a file declares and does not contain, as after a stopped acquisition."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.core.grid import Index, Shape

# True for each absent plane. It has the tensor's axes, with size 1 within a plane.
PlaneMask = NDArray[np.bool_]
# The `reason` of the `ReadError` for an absent plane.
ABSENT_PLANE = "absent_plane"


@dataclass(frozen=True)
class AbsentPlanes:
    """The planes of a tensor that were never acquired, or are damaged.

    Attributes
    ----------
    shape : tuple of int
        Shape of `mask`: that of the tensor, with 1 along the axes within a plane.
    bits : bytes
        `mask`, packed as by `numpy.packbits`.
    are_filled : bool
        Whether the planes read as zeros, as the gaps in a grid of tiles do. Otherwise, reading
        one raises `ReadError`.
    """

    shape: Shape
    bits: bytes
    are_filled: bool

    @property
    def mask(self) -> PlaneMask:
        """Boolean array that is true for each absent plane."""
        values = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=math.prod(self.shape))
        return values.reshape(self.shape).astype(bool)

    def __str__(self) -> str:
        return f"{np.count_nonzero(self.mask):,} of {math.prod(self.shape):,} planes"


def find_nearest_plane(mask: PlaneMask, index: Index) -> Index | None:
    """Return the plane nearest to `index` that is not in `mask`, or None if there is none."""
    candidates = np.argwhere(~mask)
    if not len(candidates):
        return None
    nearest = candidates[np.abs(candidates - index).sum(axis=1).argmin()]
    return tuple(np.where(np.equal(mask.shape, 1), index, nearest).tolist())
