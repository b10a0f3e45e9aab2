"""Conversion of the layer data that napari gives a writer to the images of one file."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari.layers import Image, Labels

from napari_biotensor.core import axes
from napari_biotensor.core.array_image import ArrayImage
from napari_biotensor.core.metadata.label_colors import build_image_label
from napari_biotensor.errors import ExportWarning, InvalidRequestError
from napari_biotensor.layers.loading.layer_data import LayerData
from napari_biotensor.layers.saving.label_content import get_label_colors, get_label_features
from napari_biotensor.layers.saving.layer_properties import get_layer_channel, get_layer_transform
from napari_biotensor.layers.saving.upload import get_full_resolution_data
from napari_biotensor.protocol.label_features import to_feature_table

_SHARED_KEYS = (
    "affine", "axis_labels", "metadata", "multiscale", "name", "rotate", "scale", "shear",
    "translate", "units",
)  # fmt: skip
_IMAGE_KEYS = ("colormap", "contrast_limits", "rgb")


def build_file_images(layers: Sequence[LayerData]) -> tuple[ArrayImage, list[ArrayImage]]:
    """Return one image whose channels are the Image layers, and its label sets.

    A single Labels layer is the image itself.
    """
    images = [_convert_image(data, state) for data, state, kind in layers if kind == "image"]
    label_sets = [_convert_labels(data, state) for data, state, kind in layers if kind == "labels"]
    if images:
        return _merge_channels(images), label_sets
    if len(label_sets) > 1:
        raise InvalidRequestError(
            f"A file holds {len(label_sets)} Labels layers only with their image: select it too, "
            "or save them one by one."
        )
    return label_sets[0], []


def _select_arguments(state: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return the arguments of a hidden layer, which reads no pixels."""
    return {key: state[key] for key in (*_SHARED_KEYS, *keys)} | {"visible": False}


def _convert_image(data: Any, state: dict[str, Any]) -> ArrayImage:
    layer = Image(data, **_select_arguments(state, *_IMAGE_KEYS))
    transform = get_layer_transform(layer)
    array = get_full_resolution_data(layer)
    if layer.rgb:
        transform = transform.select_axes([*transform.dim_labels, "s"])
    if layer.rgb or axes.find_axis("c", transform.dim_labels) is not None:
        return ArrayImage(layer.name, (array,), None, transform)
    channel = replace(get_layer_channel(layer, layer.name), active=state["visible"])
    return ArrayImage(layer.name, (array,), None, transform, (channel,))


def _convert_labels(data: Any, state: dict[str, Any]) -> ArrayImage:
    layer = Labels(data, **_select_arguments(state))
    image_label = build_image_label(get_label_colors(state["colormap"], state["metadata"]))
    features = get_label_features(layer, state["features"])
    table, text_columns = (None, []) if features is None else to_feature_table(features)
    if text_columns:
        warnings.warn(
            f"The features {text_columns} are saved as text.", ExportWarning, stacklevel=1
        )
    arrays, transform = (get_full_resolution_data(layer),), get_layer_transform(layer)
    return ArrayImage(layer.name, arrays, None, transform, (), image_label, table)


def _merge_channels(images: list[ArrayImage]) -> ArrayImage:
    first, *others = images
    if not others:
        return first
    for image in images:
        if not image.channels:
            raise InvalidRequestError(
                f"{image.name!r} has colours or channels of its own: save it without other images."
            )
        if (image.shape, image.transform) != (first.shape, first.transform):
            raise InvalidRequestError(
                f"{first.name!r} and {image.name!r} differ in their shape, axes or position, so "
                "they cannot be channels of one file: save them one by one."
            )
    labels = first.transform.dim_labels
    axis = int(axes.get_role(labels[0]) == "t")
    merged = ArrayImage(
        first.name,
        tuple(image.arrays[0] for image in images),
        axis,
        first.transform.select_axes([*labels[:axis], "c", *labels[axis:]]),
        tuple(image.channels[0] for image in images),
    )
    # No float holds every 64-bit integer.
    has_large_integers = any(image.dtype in ("i8", "u8") for image in images)
    if has_large_integers and merged.dtype.kind not in "iu":
        raise InvalidRequestError(
            f"No dtype holds the values of {', '.join(image.dtype.name for image in images)}: "
            "save the layers one by one."
        )
    return merged
