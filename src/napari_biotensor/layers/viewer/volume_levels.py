"""Selection of the level for 3-D. By default, napari reads the coarsest level, of any size."""

import math
from collections.abc import Sequence
from dataclasses import replace

from napari.components import ViewerModel

from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.pyramid import Level, make_computed_level
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    list_bound_layers,
)
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.napari_compat import connect_before_slicing
from napari_biotensor.layers.settings import get_volume_budget
from napari_biotensor.layers.viewer.layer_states import LayerState, LayerStateTracker

# The side length of a 3-D texture that every GPU of the last fifteen years supports.
MAX_TEXTURE_SIZE = 2048
# The memory budget is divided for up to this many of a tensor's channels, even if they are hidden.
_MAX_RESERVED_CHANNELS = 6


def choose_volume_level(tensor: OpenTensor, displayed_axes: Sequence[int], max_bytes: int) -> Level:
    """Return the finest level whose `displayed_axes` fit `max_bytes` and `MAX_TEXTURE_SIZE`.

    If the pyramid has none, return a computed level, which can also downsample the depth axis.
    """
    info, rgb_axis = tensor.info, tensor.layout.rgb_axis
    voxel_bytes = info.dtype.itemsize * (1 if rgb_axis is None else info.shape[rgb_axis])
    for level in info.pyramid:
        shape = [level.shape[axis] for axis in displayed_axes]
        nbytes = math.prod(shape) * voxel_bytes
        if max(shape, default=1) <= MAX_TEXTURE_SIZE and nbytes <= max_bytes:
            return level
    scales = {axis.tensor_axis: axis.scale for axis in tensor.layout.axes}
    factors = [
        factor if axis in displayed_axes else 1
        for axis, factor in enumerate(info.pyramid[-1].factors)
    ]
    while True:
        # With nearest-neighbour sampling, the server does not read the skipped planes.
        level = make_computed_level(info.shape, factors, NEAREST)
        oversized_axes = [axis for axis in displayed_axes if level.shape[axis] > MAX_TEXTURE_SIZE]
        reducible_axes = [axis for axis in displayed_axes if level.shape[axis] > 1]
        nbytes = math.prod(level.shape[axis] for axis in displayed_axes) * voxel_bytes
        if not oversized_axes and (nbytes <= max_bytes or not reducible_axes):
            return level
        finest_axis = min(
            oversized_axes or reducible_axes, key=lambda axis: scales[axis] * factors[axis]
        )
        factors[finest_axis] *= 2


class VolumeLevelSelector:
    """Assigns to one viewer's layers the pyramids for its current 2-D or 3-D display."""

    def __init__(self, viewer: ViewerModel, states: LayerStateTracker) -> None:
        self._viewer = viewer
        self._states = states
        for emitter in (viewer.dims.events.ndisplay, viewer.dims.events.order):
            connect_before_slicing(emitter, self._update_all_layers)
            emitter.connect(states.finish_loading, position="last")

    def update_layer(self, layer: PixelLayer, binding: LayerBinding) -> None:
        """Replace the layer's pyramid if necessary, and then set a visible layer to LOADING."""
        volume = self._choose_volume(binding.tensor)
        if volume != binding.volume:
            if layer.visible:
                self._states.set_state(layer, LayerState.LOADING)
            replace(binding, volume=volume).assign_to_layer(layer)

    def assign_levels(self, layer: PixelLayer, binding: LayerBinding) -> None:
        """Replace the layer's pyramid after its tensor has grown, without hiding it."""
        replace(binding, volume=self._choose_volume(binding.tensor)).assign_to_layer(layer)

    def get_layer_budget(self, tensor: OpenTensor) -> int:
        """Return the bytes that one layer of `tensor` may occupy in 3-D."""
        visible_count = sum(
            layer.visible or self._states.is_suspended(layer)
            for layer, _ in list_bound_layers(self._viewer)
        )
        layer_count = max(visible_count, min(tensor.channel_count, _MAX_RESERVED_CHANNELS))
        return get_volume_budget() // layer_count

    def _update_all_layers(self) -> None:
        for layer, binding in list_bound_layers(self._viewer):
            self.update_layer(layer, binding)

    def _choose_volume(self, tensor: OpenTensor) -> tuple[Level, tuple[int, ...]] | None:
        dims, layer_axes = self._viewer.dims, tensor.layout.axes
        if dims.ndisplay == 2:
            return None
        # napari aligns axes from the right.
        negative_indices = [dimension - dims.ndim for dimension in dims.displayed]
        displayed = [layer_axes[index] for index in negative_indices if index >= -len(layer_axes)]
        tensor_axes = tuple(axis.tensor_axis for axis in displayed if axis.tensor_axis is not None)
        repeat_count = math.prod(axis.size for axis in displayed if axis.tensor_axis is None)
        max_bytes = self.get_layer_budget(tensor) // repeat_count
        return choose_volume_level(tensor, tensor_axes, max_bytes), tensor_axes
