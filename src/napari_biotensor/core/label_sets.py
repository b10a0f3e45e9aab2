"""The axes and shape that the protocol requires of an image's label sets."""

import math
from collections.abc import Sequence

from napari_biotensor.core import axes
from napari_biotensor.core.grid import Shape
from napari_biotensor.errors import InvalidRequestError


def get_label_set_layout(dim_labels: Sequence[str], shape: Shape) -> tuple[tuple[str, ...], Shape]:
    """Return an image's `dim_labels` and `shape`, with one channel and no samples axis."""
    samples_axis = axes.find_samples_axis(dim_labels, shape)
    channel_axis = axes.find_axis("c", dim_labels)
    retained_axes = [axis for axis in range(len(shape)) if axis != samples_axis]
    return (
        tuple(dim_labels[axis] for axis in retained_axes),
        tuple(1 if axis == channel_axis else shape[axis] for axis in retained_axes),
    )


def is_same_or_grown(dim_labels: Sequence[str], shape: Shape, old_shape: Shape) -> bool:
    """Return whether an image of `shape` has the planes of `old_shape`, and possibly more."""
    plane_axes = axes.get_plane_axes(dim_labels, shape)
    return len(shape) == len(old_shape) and all(
        size == old_size if axis in plane_axes else size >= old_size
        for axis, (size, old_size) in enumerate(zip(shape, old_shape, strict=True))
    )


def fits_image(label_shape: Shape, image_labels: Sequence[str], image_shape: Shape) -> bool:
    """Return whether a label set of `label_shape` can belong to an image, which may have grown."""
    dim_labels, shape = get_label_set_layout(image_labels, image_shape)
    # A migrated label set can have a channel for each of the image's.
    axis = axes.find_axis("c", dim_labels)
    if axis is not None and label_shape[axis : axis + 1] == image_shape[axis : axis + 1]:
        label_shape = (*label_shape[:axis], 1, *label_shape[axis + 1 :])
    return is_same_or_grown(dim_labels, shape, label_shape)


def map_base_axes(
    base_labels: Sequence[str], base_shape: Shape, dim_labels: Sequence[str], shape: Shape
) -> list[int | str]:
    """Return, for each axis of a new version, the axis of its base, or its label if that has none.

    Raise `InvalidRequestError` unless the version has the planes of the base, and possibly more.
    """
    base_names = list(map(axes.normalize_label, base_labels))
    new_axes: list[int | str] = [
        base_names.index(name) if name in base_names else label
        for label, name in zip(dim_labels, map(axes.normalize_label, dim_labels), strict=True)
    ]
    mapped_shape = tuple(1 if isinstance(axis, str) else base_shape[axis] for axis in new_axes)
    is_complete = math.prod(mapped_shape) == math.prod(base_shape)
    if not (is_complete and is_same_or_grown(dim_labels, shape, mapped_shape)):
        raise InvalidRequestError(
            f"A version must have the pixels of its image, with dim_labels={tuple(dim_labels)} and "
            f"{shape=}; its base has dim_labels={tuple(base_labels)} and shape={base_shape}.",
            "bad_base",
        )
    return new_axes
