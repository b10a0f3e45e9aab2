"""Parse a tensor's transform from OME-Zarr attributes, or from OME-XML converted to JSON."""

import math
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_biotensor.core import axes
from napari_biotensor.core.metadata import units, zarr_transforms
from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata, find_xml_image
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError
from napari_biotensor.core.transform import AxisCalibration, Matrix, Transform

# The key under an OME-XML image's "pixels" that has the signed distance between consecutive
# planes, by role, in the unit of the first plane's coordinate.
PLANE_STEPS_KEY = "plane_steps"
# By role: the keys of the pixel size, and of a plane's coordinate.
XML_KEYS_BY_ROLE = {
    "t": ("time_increment", "delta_t"),
    "z": ("physical_size_z", "position_z"),
    "y": ("physical_size_y", "position_y"),
    "x": ("physical_size_x", "position_x"),
}
_MIN_DETERMINANT = 1e-6
_MAX_CACHED_TRANSFORMS = 4096


def parse_transform(metadata: Metadata, dim_labels: Sequence[str], field: str) -> Transform:
    """Return the transform of the axes `dim_labels`, in the metadata's units.

    `field` is the id of the image, if the OME-XML describes several. Raise
    `UnsupportedTransformError` for a transform that the model cannot represent.
    """
    image = find_xml_image(metadata, field)
    multiscale = get_nested(metadata, "multiscales", 0)
    if zarr_transforms.list_level_transforms(multiscale, 0) or (multiscale and not image):
        return _parse_zarr_transform(multiscale).select_axes(dim_labels)
    # OME-Zarr before 0.4 has no transforms, so a converted image has its pixel size only in XML.
    calibration = {label: _parse_xml_axis(image, axes.get_role(label)) for label in dim_labels}
    transform = Transform.from_axes(dim_labels, calibration)
    return replace(transform, has_origin=bool(transform.offset.any()))


# Each field of a plate is parsed several times, and most fields have the same transform.
@cached(LRUCache(_MAX_CACHED_TRANSFORMS), zarr_transforms.make_geometry_key, Lock())
def _parse_zarr_transform(multiscale: Any) -> Transform:
    names = zarr_transforms.list_axis_names(zarr_transforms.list_axes(multiscale))
    transforms = zarr_transforms.list_level_transforms(multiscale, 0)
    transforms += zarr_transforms.list_shared_transforms(multiscale)
    matrix = zarr_transforms.compute_world_matrix(multiscale) if transforms and names else None
    if matrix is None:
        return replace(Transform.from_axes(names), has_origin=False)
    has_scale = zarr_transforms.has_transform_type(transforms, "scale", "affine", "byDimension")
    world_axes = zarr_transforms.list_world_axes(multiscale)
    entries = [_parse_zarr_axis(entry, has_scale) for entry in world_axes]
    has_origin = bool(matrix[:-1, -1].any()) or zarr_transforms.has_transform_type(
        transforms, "translation", "affine"
    )
    linear, offset = matrix[:-1, :-1], matrix[:-1, -1]
    if np.array_equal(linear != 0, np.eye(len(names))):
        calibration = {
            name: replace(entry, scale=scale, offset=position)
            for name, entry, scale, position in zip(
                names, entries, np.diag(linear).tolist(), offset.tolist(), strict=True
            )
        }
        return replace(Transform.from_axes(names, calibration), has_origin=has_origin)
    # Axes that are rotated into each other need the same unit.
    standard = [replace(entry, scale=1).to_standard_units() or entry for entry in entries]
    factors = np.array([entry.step for entry in standard])
    world = Transform(tuple(names), tuple(standard), (), has_origin)
    _check_linear_part(linear, names)
    return preserve_plane_spacing(world.with_matrix(linear * factors[:, None], offset * factors))


def preserve_plane_spacing(transform: Transform) -> Transform:
    """Make the z size of a sheared anatomical volume the distance between its planes.

    The product of the pixel sizes is then the volume of a voxel, as for a tilted CT gantry.
    """
    z_axis = axes.find_axis("z", transform.dim_labels)
    direction = transform.direction_matrix
    factor = abs(float(np.linalg.det(direction)))
    if z_axis is None or not transform.is_anatomical or math.isclose(factor, 1, rel_tol=1e-6):
        return transform
    direction[:, z_axis] /= factor
    spacing = [factor if axis == z_axis else 1 for axis in range(len(direction))]
    return transform.resample(np.zeros(len(direction)), spacing).with_direction(direction)


def _check_linear_part(linear: Matrix, names: Sequence[str]) -> None:
    sizes = np.linalg.norm(linear, axis=0)
    if not sizes.all() or not abs(np.linalg.det(linear / sizes)) > _MIN_DETERMINANT:
        raise UnsupportedTransformError("an 'affine' transformation that cannot be inverted")
    is_mixed = np.count_nonzero(linear, axis=0) + np.count_nonzero(linear, axis=1) > 2
    is_mixed |= np.diag(linear) == 0
    mixed_names = [name for name, value in zip(names, is_mixed, strict=True) if value]
    if len(mixed_names) > 3 or {"t", "c", "s"} & set(map(axes.get_role, mixed_names)):
        raise UnsupportedTransformError(
            f"an 'affine' or 'mapAxis' transformation that mixes the axes {', '.join(mixed_names)}"
        )


def _parse_zarr_axis(entry: Any, has_scale: bool) -> AxisCalibration:
    unit = as_text(get_nested(entry, "unit")) if has_scale else ""
    is_anatomical = get_nested(entry, "orientation", "type") == "anatomical"
    return AxisCalibration(
        unit="" if units.is_placeholder(unit) else unit,
        orientation=as_text(get_nested(entry, "orientation", "value")) if is_anatomical else "",
    )


def _parse_xml_axis(image: Metadata | None, role: str | None) -> AxisCalibration:
    if role not in XML_KEYS_BY_ROLE:
        return AxisCalibration()
    size_key, position_key = XML_KEYS_BY_ROLE[role]
    pixels, plane = get_nested(image, "pixels"), get_nested(image, "pixels", "planes", 0)
    # The default unit of a position is the stage's "reference frame", which is not a length.
    default_position_unit = "s" if role == "t" else ""
    plane_unit = as_text(get_nested(plane, f"{position_key}_unit")) or default_position_unit
    plane_step = parse_float(get_nested(pixels, PLANE_STEPS_KEY, role)) or 0.0
    scale = abs(parse_float(get_nested(pixels, size_key)) or 0.0)
    unit = as_text(get_nested(pixels, f"{size_key}_unit")) or ("s" if role == "t" else "µm")
    if not scale and units.to_standard_scale(plane_step, plane_unit):
        scale, unit = abs(plane_step), plane_unit
    if units.is_placeholder(unit):
        return AxisCalibration(scale)
    unit_size = units.to_standard_unit(1.0, unit)
    # As the depth of a single plane, writers store a default of 1 in their unit, or 1 meter.
    is_one = scale == 1 or units.convert_value(scale, unit, "m") == 1
    if not scale or (role == "z" and is_one and get_nested(pixels, "size_z") == 1):
        return AxisCalibration()
    label = get_nested(image, "stage_label")
    for value, position_unit in (
        (get_nested(plane, position_key), plane_unit),
        (get_nested(label, role), as_text(get_nested(label, f"{role}_unit"))),
    ):
        position = units.to_standard_unit(parse_float(value) or 0.0, position_unit)
        if value is not None and unit_size and position and position[1] == unit_size[1]:
            signed_scale = -scale if plane_step < 0 else scale
            return AxisCalibration(signed_scale, unit, position[0] / unit_size[0])
    return AxisCalibration(scale, unit)
