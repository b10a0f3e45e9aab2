"""The two conventions by which files state their direction: Exif codes, and patient coordinates."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from napari_biotensor.core import axes
from napari_biotensor.core.grid import Shape
from napari_biotensor.core.metadata import units
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.metadata.transform_parsing import parse_transform, preserve_plane_spacing
from napari_biotensor.core.transform import AxisCalibration, Matrix, Transform
from napari_biotensor.formats.model import Tensor, mark_changed

EXIF_ORIENTATION_TAG = 274
# The displayed y and x in terms of the stored row and column, by the value of that tag.
_EXIF_DIRECTIONS = {
    2: ((1, 0), (0, -1)), 3: ((-1, 0), (0, -1)), 4: ((-1, 0), (0, 1)), 5: ((0, 1), (1, 0)),
    6: ((0, 1), (-1, 0)), 7: ((0, -1), (-1, 0)), 8: ((0, -1), (1, 0)),
}  # fmt: skip
# Vectors in DICOM's patient coordinates, which increase to the left, posterior and superior.
_PATIENT_DIRECTIONS = {
    "right-to-left": (1, 0, 0), "left-to-right": (-1, 0, 0), "anterior-to-posterior": (0, 1, 0),
    "inferior-to-superior": (0, 0, 1), "superior-to-inferior": (0, 0, -1),
}  # fmt: skip
# The radiological world axes z, y and x for sagittal, coronal and axial planes. All three have
# the same handedness.
_RADIOLOGICAL_AXES = (
    ("left-to-right", "superior-to-inferior", "anterior-to-posterior"),
    ("anterior-to-posterior", "superior-to-inferior", "right-to-left"),
    ("inferior-to-superior", "anterior-to-posterior", "right-to-left"),
)
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
# Files store direction cosines with few digits.
_COSINE_TOLERANCE = 1e-4


def _apply_exif_orientation(transform: Transform, shape: Shape, exif_code: int) -> Transform:
    """Flip and turn the plane of an image of `shape`, whose top left corner stays in place."""
    plane_axes = list(axes.get_plane_axes(transform.dim_labels, shape))
    direction = transform.direction_matrix
    direction[np.ix_(plane_axes, plane_axes)] = _EXIF_DIRECTIONS[exif_code]
    oriented = transform.to_standard_units().with_direction(direction)
    last_index = [size - 1 if axis in plane_axes else 0 for axis, size in enumerate(shape)]
    return oriented.with_offset(oriented.offset - np.minimum(oriented.matrix, 0) @ last_index)


def make_spatial_transform(
    steps: ArrayLike, origin: ArrayLike, unit: str, orientations: tuple[str, ...] = ("", "", "")
) -> Transform | None:
    """Return the transform of z, y and x, or None if `steps` are not finite and independent.

    The columns of `steps` are the world vectors of those axes. World vectors are in z, y, x order.
    """
    factor, standard_unit = units.to_standard_unit(1.0, unit) or (1.0, "")
    matrix: Matrix = np.asarray(steps, float) * factor
    sizes = np.linalg.norm(matrix, axis=0)
    if not (np.isfinite([*sizes, *np.asarray(origin)]).all() and sizes.all()):
        return None
    if abs(np.linalg.det(matrix / sizes)) < _COSINE_TOLERANCE:
        return None
    matrix[abs(matrix) < _COSINE_TOLERANCE * sizes] = 0
    world_axes = tuple(AxisCalibration(1, standard_unit, 0, name) for name in orientations)
    world = Transform(("z", "y", "x"), world_axes)
    return preserve_plane_spacing(world.with_matrix(matrix, np.asarray(origin, float) * factor))


def make_patient_transform(steps: ArrayLike, origin: ArrayLike, unit: str) -> Transform | None:
    """Like `make_spatial_transform`, for vectors in patient coordinates (L, P, S).

    The world is that of a radiological display of the nearest anatomical plane.
    """
    matrix = np.asarray(steps, float)
    if not np.isfinite(matrix).all():
        return None
    normal = np.cross(matrix[:, 1], matrix[:, 2])
    orientations = _RADIOLOGICAL_AXES[int(np.argmax(abs(normal)))]
    to_world = np.array([_PATIENT_DIRECTIONS[name] for name in orientations], float)
    return make_spatial_transform(to_world @ matrix, to_world @ origin, unit, orientations)


def orient_tensor(tensor: Tensor, exif_code: object) -> Tensor:
    """Return `tensor` with the Exif or TIFF orientation `exif_code` in its metadata."""
    if not (isinstance(exif_code, int) and exif_code in _EXIF_DIRECTIONS):
        return tensor
    transform = parse_transform(tensor.metadata, tensor.dim_labels, tensor.field)
    attributes = build_ome_attributes(_apply_exif_orientation(transform, tensor.shape, exif_code))
    return mark_changed(replace(tensor, metadata=tensor.metadata | attributes), has_new_origin=True)
