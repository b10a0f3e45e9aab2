"""The transform from a tensor's indices to world coordinates.

Every reader, layer, upload and writer uses this one model:
`world = offset + direction @ (scale * index)`, where an index is the center of its pixel.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_biotensor.core import axes
from napari_biotensor.core.metadata import units

Matrix = NDArray[np.float64]

# A component of a unit vector below this value is a rounding error.
_TOLERANCE = 1e-9
# The eight flips and quarter turns of a plane.
_PLANE_SYMMETRIES = [
    np.eye(2)[list(order)] * signs
    for order, signs in product([(0, 1), (1, 0)], product((1, -1), repeat=2))
]


@dataclass(frozen=True)
class AxisCalibration:
    """The pixel size along one axis, and the world axis that has the same name.

    A `scale` of 0 and a `unit` of "" mean unknown. `offset` is the world coordinate of the first
    pixel, in `unit`. `orientation` is an anatomical direction, such as "right-to-left".
    """

    scale: float = 0.0
    unit: str = ""
    offset: float = 0.0
    orientation: str = ""

    @property
    def step(self) -> float:
        """The distance between pixels, which is 1 if it is unknown."""
        return self.scale or 1.0

    def with_scale(self, scale: float, unit: str) -> "AxisCalibration":
        """Return a copy with `scale` and `unit`, and with the offset converted to `unit`."""
        offset = units.convert_value(self.offset, self.unit, unit)
        return replace(self, scale=scale, unit=unit, offset=offset)

    def to_standard_units(self) -> "AxisCalibration | None":
        """Convert to micrometers or seconds. Return None unless the scale is a length or time."""
        standard_scale = units.to_standard_unit(self.scale, self.unit) if self.scale else None
        return self.with_scale(*standard_scale) if standard_scale else None


@dataclass(frozen=True)
class Transform:
    """The calibration of the axes `dim_labels`, and their directions in the world."""

    dim_labels: tuple[str, ...]
    # No scale is negative.
    axes: tuple[AxisCalibration, ...]
    # The rows of a matrix whose column i is the direction of axis i; empty for the identity.
    direction: tuple[tuple[float, ...], ...] = ()
    # False if the offsets are 0 only because the metadata has none.
    has_origin: bool = True

    @classmethod
    def from_axes(
        cls, dim_labels: Sequence[str], calibration: Mapping[str, AxisCalibration] | None = None
    ) -> "Transform":
        """Build a transform from the calibration by label. A negative scale is a flip."""
        entries = [(calibration or {}).get(label, AxisCalibration()) for label in dim_labels]
        signs = [math.copysign(1, axis.step) for axis in entries]
        sizes = (replace(axis, scale=_to_scale(abs(axis.scale), axis.unit)) for axis in entries)
        return cls(tuple(dim_labels), tuple(sizes)).with_direction(np.diag(signs))

    @property
    def direction_matrix(self) -> Matrix:
        return np.array(self.direction) if self.direction else np.eye(len(self.axes))

    @property
    def matrix(self) -> Matrix:
        """The linear part of the transform."""
        return self.direction_matrix * [axis.step for axis in self.axes]

    @property
    def offset(self) -> Matrix:
        return np.array([axis.offset for axis in self.axes], float)

    @property
    def is_calibrated(self) -> bool:
        return any(axis.scale for axis in self.axes)

    @property
    def is_anatomical(self) -> bool:
        return any(axis.orientation for axis in self.axes)

    @property
    def is_diagonal(self) -> bool:
        """Whether each axis runs along the world axis of its name, possibly in reverse."""
        return bool(np.array_equal(self.direction_matrix != 0, np.eye(len(self.axes))))

    @property
    def is_oblique(self) -> bool:
        """Whether `align_with_planes` changes the world coordinates."""
        if self.is_diagonal:
            return False
        direction = self.direction_matrix
        is_rotated = np.count_nonzero(direction) > len(direction)
        other_axes = self._list_spatial_axes()[:-2]
        is_tilted = any(
            np.count_nonzero(direction[axis]) + np.count_nonzero(direction[:, axis]) > 2
            or not direction[axis, axis]
            for axis in other_axes
        )
        # A viewer slices along each axis of an anatomical volume, which a rotation would prevent.
        return bool(is_tilted or (is_rotated and self.is_anatomical))

    def with_direction(self, direction: ArrayLike) -> "Transform":
        matrix = np.array(direction, float).reshape(len(self.axes), len(self.axes))
        rounded = np.round(matrix)
        matrix = np.where(abs(matrix - rounded) < _TOLERANCE, rounded, matrix) + 0.0
        is_identity = np.array_equal(matrix, np.eye(len(matrix)))
        return replace(self, direction=() if is_identity else tuple(map(tuple, matrix.tolist())))

    def with_offset(self, offset: ArrayLike) -> "Transform":
        values = (np.asarray(offset, float) + 0.0).tolist()  # Adding 0.0 turns -0.0 into 0.0.
        pairs = zip(self.axes, values, strict=True)
        return replace(self, axes=tuple(replace(axis, offset=value) for axis, value in pairs))

    def with_matrix(self, matrix: Matrix, offset: ArrayLike) -> "Transform":
        """Return the transform `offset + matrix @ index`, with the same names and units."""
        sizes = np.linalg.norm(matrix, axis=0)
        entries = tuple(
            replace(axis, scale=_to_scale(size, axis.unit))
            for axis, size in zip(self.axes, sizes.tolist(), strict=True)
        )
        return replace(self, axes=entries).with_direction(matrix / sizes).with_offset(offset)

    def with_scales(self, scales: Sequence[float], unit_names: Sequence[str]) -> "Transform":
        """Replace the pixel sizes, except where `scales` is 0."""
        entries = zip(self.axes, scales, unit_names, strict=True)
        return replace(
            self,
            axes=tuple(
                axis.with_scale(abs(scale), unit) if scale else axis
                for axis, scale, unit in entries
            ),
        )

    def to_standard_units(self) -> "Transform":
        """Convert lengths to micrometers and times to seconds."""
        return replace(self, axes=tuple(axis.to_standard_units() or axis for axis in self.axes))

    def resample(self, origin: ArrayLike, spacing: Sequence[float]) -> "Transform":
        """Return the transform of the array whose index i is this one's `origin + spacing * i`."""
        entries = tuple(
            axis if factor == 1 else replace(axis, scale=axis.step * factor)
            for axis, factor in zip(self.axes, spacing, strict=True)
        )
        return replace(self, axes=entries).with_offset(
            self.offset + self.matrix @ np.asarray(origin, float)
        )

    def select_axes(self, dim_labels: Sequence[str]) -> "Transform":
        """Return the transform of `dim_labels`, matched by role. New axes are uncalibrated."""
        if tuple(dim_labels) == self.dim_labels:
            return self
        index_by_name = {axes.normalize_label(name): i for i, name in enumerate(self.dim_labels)}
        indices = [index_by_name.get(axes.normalize_label(label)) for label in dim_labels]
        loses_depth = not self.is_diagonal and not set(self._list_spatial_axes()) <= set(indices)
        source = self.align_with_planes() if loses_depth else self
        entries = (AxisCalibration() if i is None else source.axes[i] for i in indices)
        selected = Transform(tuple(dim_labels), tuple(entries), (), self.has_origin)
        if not source.direction:
            return selected
        new_axes = [axis for axis, index in enumerate(indices) if index is not None]
        old_axes = [index for index in indices if index is not None]
        direction = np.eye(len(indices))
        direction[np.ix_(new_axes, new_axes)] = source.direction_matrix[np.ix_(old_axes, old_axes)]
        if not np.linalg.det(direction):  # Only one axis of a turned plane remains.
            return selected.with_offset(np.zeros(len(indices)))
        return selected.with_direction(direction)

    def align_with_planes(self) -> "Transform":
        """Return the transform to a world whose axes are those of the acquisition, if oblique.

        That world is turned as little as possible, and is never a mirror image. Distances within
        a plane and between planes are preserved.
        """
        if not self.is_oblique:
            return self
        spatial_axes = self._list_spatial_axes()
        block = np.ix_(spatial_axes, spatial_axes)
        # Orthogonalized from the last axis, so that the first vector is the plane's normal.
        basis, triangle = np.linalg.qr(self.matrix[block][:, ::-1])
        signs = np.sign(np.diag(triangle))
        basis, triangle = (basis * signs)[:, ::-1], (triangle * signs[:, None])[::-1, ::-1]
        triangle[-2:, :-2] = 0  # The shift from one plane to the next cannot be displayed.
        matrix = self.matrix
        matrix[block] = _find_nearest_symmetry(basis) @ triangle
        return self.with_matrix(matrix, matrix @ np.linalg.solve(self.matrix, self.offset))

    def _list_spatial_axes(self) -> list[int]:
        """Return the last three axes that may be rotated into each other."""
        roles = map(axes.get_role, self.dim_labels)
        return [axis for axis, role in enumerate(roles) if role not in ("t", "c", "s")][-3:]


def _to_scale(size: float, unit: str) -> float:
    """Writers store a size of 1 without a unit if it is unknown."""
    return size if unit or not math.isclose(size, 1, rel_tol=_TOLERANCE) else 0.0


def _find_nearest_symmetry(basis: Matrix) -> Matrix:
    """Return the flips and in-plane quarter turn closest to `basis`, with its handedness."""
    candidates = []
    for plane, depth_sign in product(_PLANE_SYMMETRIES, (1, -1)):
        candidate = np.eye(len(basis)) * depth_sign
        candidate[-2:, -2:] = plane
        if np.linalg.det(candidate) * np.linalg.det(basis) > 0:
            candidates.append(candidate)
    # Rounded, so that a tie has the same result for an image and for a copy of it.
    return max(candidates, key=lambda candidate: round(float(np.sum(candidate * basis)), 6))
