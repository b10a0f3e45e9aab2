"""Whether a viewer's sliders select a plane that was never acquired, or is not complete yet."""

import numpy as np
from napari.components import ViewerModel

from napari_biotensor.core.grid import Index
from napari_biotensor.layers.loading.layer_binding import LayerBinding, PixelLayer
from napari_biotensor.layers.viewer import coordinates


def shows_absent_plane(viewer: ViewerModel, layer: PixelLayer, binding: LayerBinding) -> bool:
    mask = binding.tensor.absent_mask
    if mask is None:
        return False
    index = _get_tensor_index(viewer, layer, binding)
    return bool(np.broadcast_to(mask, binding.tensor.info.shape)[index])


def shows_incomplete_frame(viewer: ViewerModel, layer: PixelLayer, binding: LayerBinding) -> bool:
    """Return whether the sliders select a frame that a running acquisition has not finished."""
    frames = binding.tensor.info.frames
    if not (frames and frames.is_live) or binding.tensor.is_labels:
        return False
    return _get_tensor_index(viewer, layer, binding)[0] >= frames.complete_count


def move_to_acquired_plane(viewer: ViewerModel, layer: PixelLayer, binding: LayerBinding) -> None:
    """Move the sliders to the nearest plane of `layer` that is not absent."""
    if shows_incomplete_frame(viewer, layer, binding):
        show_latest_frame(viewer, layer, binding)
    if not shows_absent_plane(viewer, layer, binding):
        return
    tensor, dims = binding.tensor, viewer.dims
    index = _get_tensor_index(viewer, layer, binding)
    if plane := tensor.find_acquired_plane(index, binding.channel):
        pixel = [0 if a.tensor_axis is None else plane[a.tensor_axis] for a in tensor.layout.axes]
        world_point = coordinates.to_world(layer, pixel, dims.units)[0]
        dims.point = (*dims.point[: dims.ndim - layer.ndim], *world_point)


def show_latest_frame(viewer: ViewerModel, layer: PixelLayer, binding: LayerBinding) -> None:
    """Move the slider of the layer's frames to the last complete one."""
    axis, frames = binding.tensor.frame_axis, binding.tensor.info.frames
    if axis is not None and frames and frames.complete_count:
        pixel = np.zeros(layer.ndim)
        pixel[axis] = frames.complete_count - 1
        position = coordinates.to_world(layer, pixel, viewer.dims.units)[0, axis]
        viewer.dims.set_point(viewer.dims.ndim - layer.ndim + axis, position)


def _get_tensor_index(viewer: ViewerModel, layer: PixelLayer, binding: LayerBinding) -> Index:
    layout = binding.tensor.layout
    (pixel,) = coordinates.to_pixels(layer, viewer.dims.point, viewer.dims.units)
    clipped = np.clip(np.round(pixel), 0, np.subtract(layout.shape, 1)).astype(int).tolist()
    indices = {axis.tensor_axis: i for axis, i in zip(layout.axes, clipped, strict=True)}
    indices[layout.channel_axis] = binding.channel
    return tuple(indices.get(axis, 0) for axis in range(len(binding.tensor.info.shape)))
