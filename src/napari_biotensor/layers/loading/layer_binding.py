"""The association of a layer with its tensor.

The binding is stored in the layer's arrays, so that a duplicate of the layer retains it.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_biotensor.client.arrays.dask_array import TensorArray
from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.core.pyramid import Level
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.display_reader import DisplayReader
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.napari_compat import round_views_to_tiles, set_layer_levels

PixelLayer = Image | Labels


@dataclass(frozen=True, eq=False)
class LayerBinding:
    """The tensor and channel that a layer displays."""

    tensor: OpenTensor
    channel: int = 0
    # In 3-D: the displayed level, and the displayed tensor axes.
    volume: tuple[Level, tuple[int, ...]] | None = None

    def select_level(self, level: Level, displayed_axes: Collection[int] | None = None) -> LazyView:
        """Return the layer's data at `level`, downsampled only along `displayed_axes`.

        These are tensor axes, by default the plane's. On a downsampled slider axis, napari's
        rounding selects the neighbouring block half of the time. Such an axis therefore keeps
        its full length, and each of its blocks is repeated.
        """
        tensor = self.tensor
        if displayed_axes is None:
            displayed_axes = tensor.layout.plane_axes
        repeats = tuple(
            1 if axis in displayed_axes or size == full_size else step
            for axis, (step, size, full_size) in enumerate(
                zip(level.spacing, level.shape, tensor.info.shape, strict=True)
            )
        )
        shape = tuple(
            size if repeat == 1 else full_size
            for size, full_size, repeat in zip(level.shape, tensor.info.shape, repeats, strict=True)
        )
        reader = DisplayReader(tensor.get_reader(level), shape, repeats, tensor.is_labels, self)
        return LazyView(reader, tensor.layout.get_indexers(shape, self.channel))

    def build_arrays(self) -> list[TensorArray]:
        """Return the layer's pyramid. It ends with `volume`: napari shows the last level in 3-D."""
        round_views_to_tiles()
        views = [self.select_level(level) for level in self.tensor.levels]
        if self.volume:
            volume_view = self.select_level(*self.volume)
            finer_views = [
                view
                for view in views
                if view.shape != volume_view.shape
                and min(np.subtract(view.shape, volume_view.shape)) >= 0
            ]
            views = [*finer_views, volume_view]
        return list(map(TensorArray, views))

    def assign_to_layer(self, layer: PixelLayer) -> None:
        """Replace the data of `layer`, and preserve its display settings."""
        arrays = self.build_arrays()
        set_layer_levels(layer, arrays, multiscale=len(arrays) > 1 or len(self.tensor.levels) > 1)
        if self.tensor.is_labels:
            layer.editable = False


def get_layer_binding(layer: Layer) -> LayerBinding | None:
    """Return the binding of `layer`, or None unless it displays an entire, unmodified tensor."""
    data = layer.data[0] if getattr(layer, "multiscale", False) else layer.data
    view = data.lazy_view if isinstance(data, TensorArray) else None
    if view is None or not isinstance(view.reader, DisplayReader) or view.reader.binding is None:
        return None
    binding = view.reader.binding
    expected_indexers = binding.tensor.layout.get_indexers(view.reader.shape, binding.channel)
    is_unsliced = list(view.indexers) == expected_indexers
    is_full_resolution = view.reader.shape == binding.tensor.info.shape
    return binding if is_unsliced and is_full_resolution else None


def list_bound_layers(viewer: ViewerModel) -> list[tuple[PixelLayer, LayerBinding]]:
    """Return each layer that has a binding, with that binding, bottom layer first."""
    pixel_layers = (layer for layer in viewer.layers if isinstance(layer, PixelLayer))
    return [(layer, binding) for layer in pixel_layers if (binding := get_layer_binding(layer))]


def require_layer_binding(layer: Layer) -> LayerBinding:
    """Return the binding of `layer`, or raise `InvalidRequestError` if it has none."""
    if binding := get_layer_binding(layer):
        return binding
    raise InvalidRequestError(
        f"The layer {layer.name!r} was not opened with napari-biotensor: select one that was."
    )
