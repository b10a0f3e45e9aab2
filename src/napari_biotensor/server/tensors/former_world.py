"""Keep a tensor that version 1 attached to an image on that image, whose world has changed."""

from dataclasses import replace
from functools import lru_cache

from napari_biotensor.core import axes
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.server.tensors.served_tensor import ServedTensor


@lru_cache(maxsize=64)
def move_to_current_world(upload: ServedTensor, image: ServedTensor) -> ServedTensor:
    """Return `upload` over the same pixels of `image` as in version 1. Its store is not changed."""
    former = image.tensor.version_1
    if former is None:
        return upload
    upload_transform = upload.transform.to_standard_units()
    world = image.transform.to_standard_units().select_axes(upload_transform.dim_labels)
    image_names = map(axes.normalize_label, image.tensor.dim_labels)
    image_sizes = dict(zip(image_names, image.tensor.shape, strict=True))
    origin, spacing, unrelated_axes = [], [], []
    for index, (axis, image_axis) in enumerate(zip(upload_transform.axes, world.axes, strict=True)):
        name = axes.normalize_label(upload_transform.dim_labels[index])
        # Without a unit, an axis was in the image's pixels, unless it may have been resized.
        has_image_size = image_sizes.get(name) == upload.tensor.shape[index]
        is_in_pixels = axis.scale or axis.offset or has_image_size
        if name in image_sizes and not axis.unit and (is_in_pixels or not image_axis.unit):
            origin.append(axis.offset)
            spacing.append(axis.step)
        elif name in image_sizes and axis.unit == image_axis.unit:
            origin.append((axis.offset - image_axis.offset * former.has_origin) / image_axis.step)
            spacing.append(axis.step / image_axis.step)
        elif name in ("y", "x"):
            return upload
        else:
            origin.append(0.0)
            spacing.append(1.0)
            unrelated_axes.append(index)
    moved = world.resample(origin, spacing)
    entries = (
        upload_transform.axes[i] if i in unrelated_axes else axis
        for i, axis in enumerate(moved.axes)
    )
    attributes = build_ome_attributes(replace(moved, axes=tuple(entries)))
    return replace(upload, metadata=upload.metadata | attributes, fixed_calibration=None)
