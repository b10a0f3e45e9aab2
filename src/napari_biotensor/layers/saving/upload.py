"""Conversion of a napari layer to the arguments of an upload."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.uploads.input_array import to_upload_options
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.label_colors import has_unstored_colors
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    list_bound_layers,
    require_layer_binding,
)
from napari_biotensor.layers.saving.label_alignment import align_labels
from napari_biotensor.layers.saving.label_content import (
    get_label_colors,
    get_label_features,
    get_stored_colors,
)
from napari_biotensor.layers.saving.layer_properties import get_layer_channel, get_layer_transform
from napari_biotensor.protocol.array_ids import get_image_id


@dataclass(frozen=True)
class UploadArguments:
    """The arguments of `Client.upload`, except `name`."""

    # Any array type that a layer accepts.
    data: Any
    options: dict[str, Any] = field(default_factory=dict)


def list_target_images(viewer: ViewerModel, layer: Layer) -> list[tuple[PixelLayer, LayerBinding]]:
    """Return one layer for each open image to which `layer` can be saved, most probable first.

    The sort keys are: `layer` is an extract of the image, their plane shapes are equal, the image
    is visible, and it is higher in the layer list. Label sets, offline copies and RGB views of
    unnamed axes are excluded.
    """
    images_by_link = {
        binding.tensor.info.link: (image, binding)
        for image, binding in list_bound_layers(viewer)
        if not (binding.tensor.info.is_label_set or binding.tensor.original_link)
        if not binding.tensor.is_rgb_view
    }
    source_link = layer.metadata.get("biotensor", {}).get("image")

    def get_sort_key(link: str) -> tuple[bool, ...]:
        image, _ = images_by_link[link]
        plane_shape = np.ptp(layer.extent.data, axis=0)[-2:] + 1
        has_equal_shape = np.array_equal(image.level_shapes[0][-2:], plane_shape)
        return link != source_link, not has_equal_shape, not image.visible

    links_topmost_first = list(reversed(images_by_link))
    return [images_by_link[link] for link in sorted(links_topmost_first, key=get_sort_key)]


def prepare_label_upload(
    viewer: ViewerModel, layer: Layer, image: PixelLayer, *, as_version: bool = True
) -> UploadArguments:
    """Return the arguments that upload `layer` as a label set of `image`.

    `layer` covers either the entire image or a region of it, such as an extract. With
    `as_version`, an extract of a label set becomes a new version of that set.
    """
    tensor = require_layer_binding(image).tensor
    data, corner = align_labels(viewer, layer, get_full_resolution_data(layer), image)
    image_axes = tensor.layout.axes
    stored_axes = [index for index, axis in enumerate(image_axes) if axis.tensor_axis is not None]
    # Add the leading axes that the labels lack, then drop those that only the image's layer has.
    data = data[(np.newaxis,) * (len(image_axes) - data.ndim)]
    data = data[(0,) * (len(image_axes) - len(stored_axes))]
    options: dict[str, Any] = {
        "labels_of": tensor.info.array_id,
        "dim_labels": [image_axes[index].label for index in stored_axes],
        "corner": [corner[index] for index in stored_axes],
        "base": find_base_id(layer, tensor.info) if as_version else None,
    }
    if isinstance(layer, Labels):
        options["features"] = get_label_features(layer, layer.features)
        options["colors"] = get_label_colors(layer.colormap, layer.metadata)
    return UploadArguments(data, options)


def find_base_id(layer: Layer, image: TensorInfo) -> str | None:
    """Return the id of the label set of `image` that `layer` is an extract of, if there is one."""
    provenance = layer.metadata.get("biotensor", {})
    array_id = provenance.get("array_id", "")
    is_extract = provenance.get("level") == 0 and provenance.get("image") == image.link
    return array_id if is_extract and get_image_id(array_id) == image.array_id else None


def list_label_limitations(layer: Layer, *, is_label_set: bool) -> list[str]:
    """Return a sentence for each part of a Labels layer that an upload does not store."""
    if not isinstance(layer, Labels):
        return []
    if not is_label_set:
        has_content = not layer.features.empty or get_label_colors(layer.colormap, layer.metadata)
        return ["Only a label set keeps the features and colours."] if has_content else []
    if has_unstored_colors(layer.colormap, get_stored_colors(layer.metadata)):
        return ["Shuffled colours are not stored."]
    return []


def prepare_tensor_upload(layer: Layer, image: Layer | None = None) -> UploadArguments:
    """Return the arguments that upload `layer` to the source of `image`, or the scratch space."""
    data = get_full_resolution_data(layer)
    transform = get_layer_transform(layer)
    if transform.is_oblique:
        raise InvalidRequestError(
            f"{layer.name!r} is rotated or sheared out of its plane, so its upload would open at "
            "another position: reset its transform."
        )
    is_rgb = data.ndim > layer.ndim
    if is_rgb:
        transform = transform.select_axes([*transform.dim_labels, "s"])
    options = to_upload_options(transform) | {
        "source": None if image is None else require_layer_binding(image).tensor.info.array_id,
        "dim_labels": list(transform.dim_labels),
    }
    if isinstance(layer, Image) and not is_rgb:
        options["channels"] = [get_layer_channel(layer)]
    return UploadArguments(data, options)


def get_full_resolution_data(layer: Layer) -> Any:
    """Return the finest level of an Image or Labels layer, which can be of any array type."""
    if not isinstance(layer, Image | Labels):
        raise InvalidRequestError(
            f"{layer.name!r} cannot be uploaded: select an Image or Labels layer."
        )
    return layer.data[0] if layer.multiscale else layer.data
