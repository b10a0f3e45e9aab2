"""Camera position, layer names and slider limits for an image that joins other layers.

napari moves the camera only for the first layer.
"""

from collections.abc import Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.layer_binding import PixelLayer, list_bound_layers
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.viewer import coordinates

# With this many steps or more, napari's sliders raise an OverflowError and do not recover.
_SLIDER_STEP_LIMIT = 10**9 - 1
# The fraction of the canvas that a focused layer fills.
CANVAS_FILL_FRACTION = 0.95


def request_camera_focus(requests: Sequence[LayerRequest]) -> None:
    """Make the camera move to the first visible layer, unless a view link positions it."""
    visible_requests = (
        request for request in requests if request.tensor.channel_displays[request.channel].visible
    )
    first_visible = next(visible_requests, requests[0])
    first_visible.focus_camera = requests[0].view_link is None


def check_slider_ranges(viewer: ViewerModel, tensor: OpenTensor) -> None:
    """Raise `InvalidRequestError` if adding `tensor` would give a slider too many steps."""
    if not viewer.layers:
        return
    # napari aligns axes from the right, and the last two have no slider.
    slider_axes = reversed(tensor.layout.axes[:-2])
    slider_ranges = reversed(viewer.dims.range[:-2])
    steps = reversed(np.diag(tensor.layout.transform.matrix)[:-2])
    for axis, step, slider_range in zip(slider_axes, steps, slider_ranges, strict=False):
        ends = axis.offset, axis.offset + step * axis.size
        low, high = min(slider_range.start, *ends), max(slider_range.stop, *ends)
        if (high - low) / min(slider_range.step, axis.scale) >= _SLIDER_STEP_LIMIT:
            raise InvalidRequestError(
                f"{tensor.title} and the open layers differ too much in scale to share a slider: "
                "close those first."
            )


def set_radiological_camera(viewer: ViewerModel) -> None:
    """Point the depth axis away. With napari's default, anatomy would be mirrored in 3-D."""
    viewer.scene.camera.orientation = ("away", "down", "right")  # type: ignore[assignment]


def make_unique_name(viewer: ViewerModel, name: str, tensor: OpenTensor) -> str:
    """Append the tensor's title to a `name` that is in use. napari would append only a number."""
    is_in_use = any(layer.name == name for layer in viewer.layers)
    return f"{name} ({tensor.title})" if is_in_use and tensor.title not in name else name


def focus_camera(viewer: ViewerModel, layer: PixelLayer, tensor: OpenTensor) -> None:
    """Move the camera to a new layer, and disable its additive blending over other images.

    The camera does not move if the layer's image is already open, or if another image has the
    same extent, so that the two can be compared.
    """
    other_layers = [other for other in viewer.layers if other is not layer]
    other_images = [other for other in other_layers if isinstance(other, Image)]
    if other_images and layer.blending == "additive":  # Two images would appear to be one.
        layer.blending = "translucent_no_depth"
    is_image_open = any(
        binding.tensor.info.link == tensor.image.link
        for other, binding in list_bound_layers(viewer)
        if other is not layer
    )
    if not other_layers or is_image_open:
        return
    if not any(_has_equal_extent(layer, image) for image in other_images):
        fit_camera_to_layers(viewer, [layer])


def fit_camera_to_layers(viewer: ViewerModel, layers: Sequence[PixelLayer]) -> None:
    """Centre and zoom on `layers`. `fit_to_view` fails if they have fewer axes than the viewer."""
    dims, camera = viewer.dims, viewer.scene.camera
    point_groups = []
    for layer in reversed(layers):
        shape = layer.level_shapes[0]
        # The middle pixel, and then the outer corners.
        corners = coordinates.list_corners(np.full(layer.ndim, -0.5), shape - 0.5)
        pixel_points = np.vstack([(shape - 1) // 2, corners])
        point_groups.append(points := np.array([dims.point] * len(pixel_points), float))
        points[:, -layer.ndim :] = coordinates.to_world(layer, pixel_points, dims.units)
    world_points = np.vstack(point_groups)
    dims.point = world_points[0]
    low, high = world_points[:, dims.displayed].min(0), world_points[:, dims.displayed].max(0)
    camera.center = (low + high) / 2
    # A volume can be rotated, so its diagonal must fit.
    extent = high - low if dims.ndisplay == 2 else np.full(2, np.linalg.norm(high - low))
    camera.zoom = CANVAS_FILL_FRACTION / np.max(extent / viewer.canvas.size)


def _has_equal_extent(layer: Layer, other: Layer) -> bool:
    return layer.ndim == other.ndim and np.allclose(layer.extent.world, other.extent.world, atol=0)
