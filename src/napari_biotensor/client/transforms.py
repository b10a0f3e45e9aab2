"""The transform of a tensor, and that of a label set in the world of its image."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from napari_biotensor import errors
from napari_biotensor.client.tensor_info import TensorInfo, describe_tensor
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import axes
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.protocol.array_ids import get_field, get_image_id, is_label_set_id


def get_transform(info: TensorInfo, image: TensorInfo | None = None) -> Transform:
    """Return the transform of a tensor, or of a label set of `image`. Both need their metadata.

    A label set keeps what its file states, and takes the rest from its image.
    """
    transform = parse_transform(info.metadata, info.dim_labels, get_field(info.array_id))
    transform = transform.with_scales(info.physical_scale, info.physical_unit).to_standard_units()
    if image is None or image.array_id == info.array_id:
        return transform
    inherited = get_transform(image).select_axes(info.dim_labels)
    # An upload has the pixel grid of its image, whose transform a later reader may correct.
    if info.upload_status:
        return inherited
    image_sizes = dict(zip(map(axes.normalize_label, image.dim_labels), image.shape, strict=True))
    ratios = [
        image_sizes.get(axes.normalize_label(label), size) / size if size > 1 else 1.0
        for label, size in zip(info.dim_labels, info.shape, strict=True)
    ]
    # Writers store a scale of 1 if they are given none.
    stored = parse_transform(info.metadata, info.dim_labels, get_field(info.array_id))
    is_placeholder = not stored.offset.any() and all(axis.step == 1 for axis in stored.axes)
    has_units = any(axis.unit for axis in stored.axes)
    if is_placeholder and not stored.direction and (not has_units or set(ratios) == {1.0}):
        # The two are assumed to cover the same extent.
        return inherited.resample((np.array(ratios) - 1) / 2, ratios)
    image_axes = parse_transform(image.metadata, image.dim_labels, get_field(image.array_id))
    completed = map(_inherit_unit, transform.axes, image_axes.select_axes(info.dim_labels).axes)
    transform = replace(transform, axes=tuple(completed)).to_standard_units()
    if transform.has_origin or transform.direction:
        return transform
    return transform.with_direction(inherited.direction_matrix).with_offset(inherited.offset)


def find_image_info(connection: Connection, info: TensorInfo) -> TensorInfo | None:
    """Describe the image of a label set. Return None for other tensors, or if it is gone."""
    if is_label_set_id(info.array_id):
        with suppress(errors.NotFoundError, errors.ReadError, errors.UnresolvedError):
            fields = ("upload_status", "pyramid", "metadata_json")
            image = describe_tensor(connection, get_image_id(info.array_id), fields)
            return None if image.array_id == info.array_id else image
    return None


def _inherit_unit(axis: AxisCalibration, image_axis: AxisCalibration) -> AxisCalibration:
    axis = replace(axis, orientation=axis.orientation or image_axis.orientation)
    if axis.unit or not image_axis.unit:
        return axis
    return replace(axis, scale=axis.scale or image_axis.scale, unit=image_axis.unit)
