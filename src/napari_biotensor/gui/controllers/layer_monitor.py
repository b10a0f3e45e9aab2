"""Hide layers whose reads fail, extend those that grow, and report any other change."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import current_thread, main_thread
from typing import Any

import numpy as np
from napari import Viewer
from napari.utils.events import Event
from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.errors import BiotensorError, ContentChangedError, NotFoundError
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    get_layer_binding,
    list_bound_layers,
)
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.napari_compat import reslice_layers
from napari_biotensor.layers.viewer.coordinates import get_displayed_arrays
from napari_biotensor.layers.viewer.growth import fetch_current_info, grow_layers, has_same_lineage
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.layers.viewer.layer_states import LayerState

_POLL_INTERVAL_MS = 1000


class LayerMonitor(QObject):
    """Moves one viewer's layers into and out of the states FAILED and OUTDATED.

    `progressive_layers` show and retry their own failures, and are hidden only if outdated.
    """

    # Emitted with an `OpenTensor` that needs new layers, as when the user presses Reload.
    reload_requested = Signal(object)
    # Emitted with an `OpenTensor` whose layers have more frames.
    tensor_grew = Signal(object)

    def __init__(
        self,
        viewer: Viewer,
        notifications: NotificationCenter,
        runner: TaskRunner,
        progressive_layers: Container[PixelLayer],
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        manager = get_layer_manager(viewer)
        self._viewer = viewer
        self._states = manager.states
        self._notifications = notifications
        self._runner = runner
        self._progressive_layers = progressive_layers
        self._poll_count = 0
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._retry_failed_layers)
        self._timer.timeout.connect(self._poll_next_version)
        self._timer.start(_POLL_INTERVAL_MS)
        manager.watch_layers(self._watch_layer)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        viewer.dims.events.point.connect(self._retry_failed_layers)

    def poll_tensor(self, tensor: OpenTensor) -> None:
        """Check whether `tensor` has grown or changed, unless a check is pending."""
        if (self, tensor) not in self._runner:
            self._runner.run_request(
                (self, tensor),
                partial(fetch_current_info, tensor),
                partial(self._compare_version, tensor),
                partial(self._on_poll_failed, tensor),
            )

    def _watch_layer(self, layer: PixelLayer, binding: LayerBinding) -> None:
        binding.tensor.read_failed.connect(self._on_read_failed, unique=True)

    def _on_layer_removed(self, event: Event) -> None:
        binding = get_layer_binding(event.value)
        if binding and not self._list_layers(binding.tensor):
            self._notifications.set_notification(binding.tensor, None)

    def _on_read_failed(self, tensor: OpenTensor, error: BiotensorError) -> None:
        if current_thread() is main_thread():
            self._mark_failed(tensor, error)
        else:
            self._runner.post_to_gui(partial(self._mark_failed, tensor, error))

    def _mark_failed(self, tensor: OpenTensor, error: BiotensorError) -> None:
        """Hide the layers. napari would keep the last plane under another slider position."""
        is_outdated = isinstance(error, ContentChangedError | NotFoundError)
        visible_layers = [
            layer
            for layer in self._list_layers(tensor)
            if layer.visible and (is_outdated or layer not in self._progressive_layers)
        ]
        for layer in visible_layers:
            self._states.set_state(layer, LayerState.FAILED)
        if visible_layers:  # The exception also stopped napari from slicing the other layers.
            self._runner.post_to_gui(self._reslice_other_layers)
        if not self._list_layers(tensor, LayerState.FAILED):
            return
        if tensor.info.frames and isinstance(error, ContentChangedError):
            self.poll_tensor(tensor)  # The frame may only have been completed.
        elif is_outdated:
            self._mark_outdated(tensor, is_removed=isinstance(error, NotFoundError))
        elif visible_layers:
            self._notifications.show_message(
                tensor,
                f"{tensor.title} is hidden until it can be read again. {error}",
                is_error=True,
                buttons={"Retry": self._retry_failed_layers},
            )

    def _reslice_other_layers(self) -> None:
        with suppress(BiotensorError):  # Another tensor has failed too, and has been reported.
            reslice_layers(self._viewer)

    def _retry_failed_layers(self) -> None:
        for tensor in self._list_tensors(LayerState.FAILED):
            if tensor not in self._runner:
                arrays = [
                    array
                    for layer in self._list_layers(tensor, LayerState.FAILED)
                    for array in get_displayed_arrays(self._viewer, layer)
                ]
                self._runner.run_request(
                    tensor,
                    partial(_read_arrays, arrays),
                    partial(self._mark_ready, tensor),
                    format_error,
                )

    def _mark_ready(self, tensor: OpenTensor, _: None) -> None:
        if failed_layers := self._list_layers(tensor, LayerState.FAILED):
            self._notifications.set_notification(tensor, None)
        with suppress(BiotensorError):  # The view has moved to a region that fails too.
            for layer in failed_layers:
                self._states.set_state(layer, LayerState.READY)

    def _poll_next_version(self) -> None:
        """Check one tensor for each timer tick, in rotation."""
        tensors = self._list_tensors(LayerState.READY, LayerState.FAILED)
        versioned_tensors = [tensor for tensor in tensors if _get_version(tensor.info)]
        if versioned_tensors:
            self._poll_count += 1
            self.poll_tensor(versioned_tensors[self._poll_count % len(versioned_tensors)])

    def _compare_version(self, tensor: OpenTensor, current: TensorInfo) -> None:
        if current.upload_status and current.upload_status.state == "DISCARDED":
            self._mark_outdated(tensor, is_removed=True)
        elif _get_version(current) == _get_version(tensor.info):
            if current.frames != tensor.info.frames:  # The acquisition has ended.
                tensor.info = replace(tensor.info, frames=current.frames)
        elif not has_same_lineage(tensor.info, current):
            self._mark_outdated(tensor, is_removed=False)
        elif self._list_layers(tensor, LayerState.READY, LayerState.FAILED):
            self._grow_layers(tensor, current)

    def _grow_layers(self, tensor: OpenTensor, current: TensorInfo) -> None:
        is_longer = current.shape != tensor.info.shape or (
            current.frames
            and tensor.info.frames
            and current.frames.complete_count > tensor.info.frames.complete_count
        )
        with suppress(BiotensorError):  # A blocking read has failed, and has been reported.
            if not grow_layers(self._viewer, tensor, current):
                for layer in self._list_layers(tensor):
                    self._states.set_state(layer, LayerState.OUTDATED)
                self.reload_requested.emit(tensor)
                return
            self._mark_ready(tensor, None)
        if is_longer:
            self.tensor_grew.emit(tensor)

    def _on_poll_failed(self, tensor: OpenTensor, error: Exception) -> None:
        # An unreachable server says nothing about the content.
        if isinstance(error, NotFoundError):
            self._mark_outdated(tensor, is_removed=True)

    def _mark_outdated(self, tensor: OpenTensor, *, is_removed: bool) -> None:
        layers = self._list_layers(tensor, LayerState.READY, LayerState.FAILED)
        if not layers:
            return
        for layer in layers:
            self._states.set_state(layer, LayerState.OUTDATED)
        change = "is no longer on" if is_removed else "has changed on"
        is_hidden = any(map(self._states.is_suspended, layers))
        effect = "is hidden" if is_hidden else "shows it as it was"
        self._notifications.show_message(
            tensor,
            f"{tensor.title} {change} its server. The layer {effect}.",
            buttons={"Reload": partial(self.reload_requested.emit, tensor)},
        )

    def _list_layers(self, tensor: OpenTensor, *states: LayerState) -> list[PixelLayer]:
        """Return the layers of `tensor`: all, or those in one of `states`."""
        return [
            layer
            for layer, binding in list_bound_layers(self._viewer)
            if binding.tensor is tensor and (not states or self._states.get_state(layer) in states)
        ]

    def _list_tensors(self, *states: LayerState) -> list[OpenTensor]:
        """Return the tensors that have a layer in one of `states`."""
        layers = (layer for layer in self._viewer.layers if self._states.get_state(layer) in states)
        bindings = filter(None, map(get_layer_binding, layers))
        return list(dict.fromkeys(binding.tensor for binding in bindings))


def _get_version(info: TensorInfo) -> bytes | None:
    return info.snapshot or info.content_version


def _read_arrays(arrays: Iterable[Any]) -> None:
    for array in arrays:
        np.asarray(array)
