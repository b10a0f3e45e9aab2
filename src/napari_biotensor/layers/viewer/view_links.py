"""Links whose options record the camera, the sliders, the visible layers and their contrast.

Positions are in the image's pixel coordinates, so they do not depend on the viewer's other layers.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from napari_biotensor.errors import LinkError
from napari_biotensor.layers.loading.layer_binding import (
    list_bound_layers,
    require_layer_binding,
)
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import AS_LABELS, AS_RGB
from napari_biotensor.layers.viewer import coordinates
from napari_biotensor.protocol.array_ids import get_short_name
from napari_biotensor.protocol.links import Link, parse_link

_LABEL_SET_OPTION = "labels"


def build_view_link(viewer: ViewerModel, layer: Layer) -> str:
    """Return a link to the image of `layer`, with the current view in its options."""
    image_link = require_layer_binding(layer).tensor.image.link
    related_layers = [
        (other, binding)
        for other, binding in list_bound_layers(viewer)
        if binding.tensor.image.link == image_link
    ]
    image_layers = [
        (other, binding) for other, binding in related_layers if not binding.tensor.is_labels
    ]
    reference_layer, reference_binding = (image_layers or related_layers)[0]
    tensor = reference_binding.tensor
    options = _build_camera_options(viewer, reference_layer)
    if tensor.is_labels and not tensor.info.is_label_set:
        options.append(("open", AS_LABELS))
    elif tensor.is_rgb_view:
        options.append(("open", AS_RGB))
    for other, binding in related_layers:
        if not other.visible:
            continue
        if binding.tensor.info.link != tensor.info.link:
            options.append((_LABEL_SET_OPTION, get_short_name(binding.tensor.info.array_id)))
        elif isinstance(other, Image):
            contrast_text = _format_numbers([*other.contrast_limits, other.gamma])
            options.append((f"c{binding.channel}", contrast_text))
    link = parse_link(tensor.link)
    unique_options = tuple(dict.fromkeys(options))
    return str(Link(link.host, link.port, link.tls, link.array_id, unique_options))


def get_label_set_names(link: Link) -> list[str]:
    """Return the names of the label sets that are visible in a view link."""
    return [name for option, name in link.options if option == _LABEL_SET_OPTION]


def validate_view_link(link: Link) -> None:
    """Raise `LinkError` if a view option is truncated or malformed. Call it before opening."""
    for option, text in link.options:
        if not _is_valid_option(option, _parse_numbers(text)):
            raise LinkError(f"The link's {option!r} option is damaged: ask for the link again.")


def apply_view_options(link: Link, requests: Sequence[LayerRequest]) -> None:
    """Add a view link's camera, channel visibility and contrast to `requests`."""
    options = dict(link.options)
    if "at" not in options:
        return
    requests[0].view_link = link
    for request in requests:
        if request.tensor.is_labels:
            continue
        values = _parse_numbers(options.get(f"c{request.channel}", ""))
        request.overrides = {"visible": bool(values)}
        if values:
            request.set_contrast((values[0], values[1]), values[2] if len(values) > 2 else 1.0)


def restore_view(viewer: ViewerModel, layer: Layer, link: Link) -> None:
    """Set the sliders and camera from `link`, if its position has one value per axis of `layer`."""
    options = {option: _parse_numbers(text) for option, text in link.options}
    dims, camera = viewer.dims, viewer.scene.camera
    if len(options.get("at", ())) != layer.ndim:
        return
    leading_ndim = dims.ndim - layer.ndim
    order = [int(axis) for axis in options.get("order", ())]
    if sorted(order) != list(range(layer.ndim)):
        order = list(range(layer.ndim))
    dims.order = (*range(leading_ndim), *(leading_ndim + axis for axis in order))
    dims.ndisplay = 3 if "angles" in options else 2
    point = [*dims.point[:leading_ndim], *coordinates.to_world(layer, options["at"], dims.units)[0]]
    dims.point = tuple(point)
    # pydantic converts these lists to tuples.
    camera.angles = options.get("angles", camera.angles)  # type: ignore[assignment]
    camera.center = [point[axis] for axis in dims.displayed]  # type: ignore[assignment]
    if "zoom" in options:
        camera.zoom = options["zoom"][0] / _get_pixel_width(viewer, layer)


def _build_camera_options(viewer: ViewerModel, layer: Layer) -> list[tuple[str, str]]:
    dims, camera = viewer.dims, viewer.scene.camera
    point = np.array(dims.point, float)
    point[list(dims.displayed)] = camera.center[-len(dims.displayed) :]
    options = [
        ("at", _format_numbers(coordinates.to_pixels(layer, point, dims.units)[0])),
        ("zoom", _format_numbers([camera.zoom * _get_pixel_width(viewer, layer)])),
    ]
    leading_ndim = dims.ndim - layer.ndim
    order = [axis - leading_ndim for axis in dims.order if axis >= leading_ndim]
    if order != sorted(order):
        options.append(("order", _format_numbers(order)))
    if dims.ndisplay == 3:
        options.append(("angles", _format_numbers(camera.angles)))
    return options


def _get_pixel_width(viewer: ViewerModel, layer: Layer) -> float:
    """Return the width of one pixel of `layer`, in the viewer's world units."""
    return float(abs(layer.scale[-1]) / coordinates.get_unit_factors(layer, viewer.dims.units)[-1])


def _is_valid_option(option: str, values: list[float]) -> bool:
    """Return whether `values` are valid for `option`. Options that are not numeric always are."""
    if option in ("at", "order"):
        return bool(values)
    if option == "zoom":
        return len(values) == 1 and values[0] > 0
    if option == "angles":
        return len(values) == 3
    if _is_channel_option(option):
        # The contrast limits, and optionally the gamma.
        has_valid_gamma = len(values) == 2 or (len(values) == 3 and values[2] > 0)
        return has_valid_gamma and values[0] < values[1]
    return True


def _is_channel_option(option: str) -> bool:
    return option.startswith("c") and option[1:].isdigit()


def _format_numbers(values: Iterable[float]) -> str:
    # No chat program or URL library escapes an underscore, or treats it as the end of the link.
    return "_".join(f"{value:.9g}".replace("e+", "e") for value in values)


def _parse_numbers(text: str) -> list[float]:
    """Return the numbers in `text`, or an empty list unless all of them are valid and finite."""
    try:
        values = [float(part) for part in text.split("_")]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []
