"""Adding layers to a viewer, and the per-viewer state that does not depend on Qt."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pandas as pd
from napari import Viewer
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event
from psygnal import Signal

from napari_biotensor.client.tensor_info import with_label_pyramid
from napari_biotensor.layers.annotations.edits import AnnotationEdits, BaselineMap
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    get_layer_binding,
    list_bound_layers,
)
from napari_biotensor.layers.loading.layer_data import LayerData, build_layer_data
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.napari_compat import unwrap_proxy
from napari_biotensor.layers.progressive.plane_prefetch import prefetch_overview
from napari_biotensor.layers.settings import bind_cache_size
from napari_biotensor.layers.viewer.absent_planes import move_to_acquired_plane
from napari_biotensor.layers.viewer.axis_order import guard_axis_order, reset_invalid_order
from napari_biotensor.layers.viewer.camera import (
    check_slider_ranges,
    focus_camera,
    make_unique_name,
    set_radiological_camera,
)
from napari_biotensor.layers.viewer.layer_states import LayerState, LayerStateTracker
from napari_biotensor.layers.viewer.view_links import restore_view
from napari_biotensor.layers.viewer.volume_levels import VolumeLevelSelector
from napari_biotensor.protocol.links import Link
from napari_biotensor.system.thread_pool import run_in_background


class _InsertionSettings(NamedTuple):
    channel: int
    show: bool = False
    view_link: Link | None = None
    focus_camera: bool = False


class LayerManager:
    """Completes the set-up of bound layers when they are inserted into one viewer.

    Use `get_layer_manager`. GUI thread only.
    """

    # Emitted with the layer and its binding, before the layer is first shown.
    layer_added = Signal(object, object)

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        # The scale bar is shown only once, so that the user can hide it.
        self._has_shown_scale_bar = False
        self.states = LayerStateTracker()
        self.volumes = VolumeLevelSelector(viewer, self.states)
        self.annotation_baselines: BaselineMap = WeakKeyDictionary()
        # The edits of each layer whose save has started, and has not updated its baseline.
        self.unconfirmed_edits: WeakKeyDictionary[Layer, AnnotationEdits] = WeakKeyDictionary()
        # Not keyed by binding: in 3-D, that is replaced while napari inserts the layer.
        self._pending: WeakKeyDictionary[OpenTensor, list[_InsertionSettings]] = WeakKeyDictionary()
        bind_cache_size()
        guard_axis_order(viewer)  # Connected last, so that it runs first.
        # napari keeps a strong reference to a callable object, so the viewer owns its manager.
        viewer.layers.events.inserted.connect(self)

    def watch_layers(self, callback: Callable[[PixelLayer, LayerBinding], None]) -> None:
        """Call `callback` with each bound layer of the viewer, and with each one added later."""
        self.layer_added.connect(callback)
        for layer, binding in list_bound_layers(self._viewer):
            callback(layer, binding)

    def prepare_layers(
        self, requests: Sequence[LayerRequest], *, show: bool = True
    ) -> list[LayerData]:
        """Return layer data that the caller adds to the viewer.

        Layers are created hidden, which saves napari up to six reads each. With `show`, they
        become visible after their insertion.
        """
        if isinstance(self._viewer, Viewer):
            for tensor in dict.fromkeys(request.tensor for request in requests):
                check_slider_ranges(self._viewer, tensor)
            if show:
                prefetch_overview(requests)
        prepared = []
        for request in requests:
            data, arguments, layer_type = build_layer_data(request)
            is_shown = show and arguments.get("visible", True)
            self._pending.setdefault(request.tensor, []).append(
                _InsertionSettings(
                    request.channel, is_shown, request.view_link, request.focus_camera
                )
            )
            name = make_unique_name(self._viewer, arguments["name"], request.tensor)
            if "rotate" in arguments:
                reset_invalid_order(self._viewer, arguments["rotate"])
            prepared.append((data, arguments | {"name": name, "visible": False}, layer_type))
        return prepared

    def add_layers(self, requests: Sequence[LayerRequest]) -> list[PixelLayer]:
        """Create the requested layers in the viewer."""
        return [add_layer(self._viewer, data) for data in self.prepare_layers(requests)]

    def __call__(self, event: Event) -> None:
        """Handle the viewer's `inserted` event."""
        layer = event.value
        if (binding := get_layer_binding(layer)) is None:
            return
        settings = self._pop_settings(binding)
        if isinstance(layer, Labels):
            binding = _bind_as_labels(layer, binding)
            # A window's controller does this, on the GUI thread.
            if binding.tensor.has_pending_features and not isinstance(self._viewer, Viewer):
                load_features = binding.tensor.load_features
                run_in_background(lambda: set_loaded_features(layer, load_features()))
        else:
            widen_contrast_range(layer, binding)
        if not self._has_shown_scale_bar and layer.units[-1].is_compatible_with("meter"):
            self._viewer.canvas.overlays.scale_bar.visible = self._has_shown_scale_bar = True
        self.layer_added.emit(layer, binding)
        if settings.view_link:
            restore_view(self._viewer, layer, settings.view_link)
        elif settings.focus_camera:
            focus_camera(self._viewer, layer, binding.tensor)
        if settings.show and not settings.view_link:
            move_to_acquired_plane(self._viewer, layer, binding)
        if binding.tensor.layout.transform.is_anatomical:
            set_radiological_camera(self._viewer)
        if settings.show:
            self.states.set_state(layer, LayerState.LOADING)
        # A view link can switch to 3-D, which replaces the binding.
        self.volumes.update_layer(layer, get_layer_binding(layer) or binding)
        self.states.finish_loading()

    def _pop_settings(self, binding: LayerBinding) -> _InsertionSettings:
        pending = self._pending.get(binding.tensor, [])
        for index, settings in enumerate(pending):
            if settings.channel == binding.channel:
                return pending.pop(index)
        # The layer is a duplicate or a conversion, or was moved from another viewer.
        return _InsertionSettings(binding.channel)


def get_layer_manager(viewer: ViewerModel) -> LayerManager:
    """Return the viewer's manager, which is created on first use."""
    viewer = unwrap_proxy(viewer)
    for callback in viewer.layers.events.inserted.callbacks:
        if isinstance(callback, LayerManager):
            return callback
    return LayerManager(viewer)


def add_layer(viewer: ViewerModel, layer_data: LayerData) -> PixelLayer:
    """Add an Image or Labels layer to `viewer`, and return it."""
    data, arguments, layer_type = layer_data
    layer: PixelLayer = getattr(viewer, f"add_{layer_type}")(data, **arguments)
    return layer


def set_loaded_features(layer: PixelLayer, features: pd.DataFrame | None) -> None:
    """Give `layer` the table that has followed it, unless the user has given it one meanwhile."""
    if isinstance(layer, Labels) and layer.features.empty:
        layer.features = features


def widen_contrast_range(layer: Image, binding: LayerBinding) -> None:
    """Restore the slider's range, which napari narrows to the contrast limits that it is given."""
    if contrast := binding.tensor.contrasts.get(binding.channel):
        low, high = layer.contrast_limits
        range_low, range_high = contrast.contrast_range
        layer.contrast_limits_range = min(low, range_low), max(high, range_high)


def _bind_as_labels(layer: Labels, binding: LayerBinding) -> LayerBinding:
    # Painting on a dask array would appear to work, and be stored nowhere.
    layer.editable = False
    if not binding.tensor.is_labels:  # napari's "Convert to Labels" keeps the averaged levels.
        tensor = replace(
            binding.tensor, info=with_label_pyramid(binding.tensor.info), is_labels=True
        )
        binding = LayerBinding(tensor, binding.channel)
        binding.assign_to_layer(layer)
    return binding
