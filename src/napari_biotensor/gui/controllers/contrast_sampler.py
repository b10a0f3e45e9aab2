"""Contrast limits for channels that were hidden when their image was opened."""

from functools import partial

from napari import Viewer
from napari.layers import Image
from qtpy.QtCore import QObject, QTimer

from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.contrast import sample_contrast
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    list_bound_layers,
)
from napari_biotensor.layers.loading.open_tensor import Contrast
from napari_biotensor.layers.viewer.insertion import get_layer_manager, widen_contrast_range
from napari_biotensor.layers.viewer.layer_states import LayerState

_CONTRAST_RETRY_MS = 2000


class ContrastSampler(QObject):
    """Samples a channel's contrast in the background when it is first shown."""

    def __init__(
        self, viewer: Viewer, notifications: NotificationCenter, runner: TaskRunner, parent: QObject
    ) -> None:
        super().__init__(parent)
        manager = get_layer_manager(viewer)
        self._viewer = viewer
        self._states = manager.states
        self._notifications = notifications
        self._runner = runner
        # The keys of the samples whose last attempt failed.
        self._failed_samples: set[object] = set()
        self._retry_timer = QTimer(self, singleShot=True, interval=_CONTRAST_RETRY_MS)
        self._retry_timer.timeout.connect(self._sample_missing_contrasts)
        manager.watch_layers(self._watch_layer)

    def _watch_layer(self, layer: PixelLayer, binding: LayerBinding) -> None:
        if _lacks_contrast(binding):
            layer.events.visible.connect(self._sample_missing_contrasts)

    def _sample_missing_contrasts(self) -> None:
        for layer, binding in list_bound_layers(self._viewer):
            key = (binding.tensor, binding.channel)
            is_displayed = layer.visible and self._states.get_state(layer) is LayerState.READY
            is_needed = is_displayed and _lacks_contrast(binding) and key not in self._runner
            if is_needed and isinstance(layer, Image):
                self._runner.run_request(
                    key,
                    partial(sample_contrast, binding.tensor, [binding.channel]),
                    partial(self._apply_contrast, layer, binding),
                    partial(self._on_sample_failed, layer, binding),
                )

    def _apply_contrast(
        self, layer: Image, binding: LayerBinding, contrasts: dict[int, Contrast]
    ) -> None:
        self._notifications.set_notification((binding.tensor, binding.channel), None)
        self._failed_samples.discard((binding.tensor, binding.channel))
        binding.tensor.contrasts |= contrasts
        layer.contrast_limits = contrasts[binding.channel].limits
        widen_contrast_range(layer, binding)

    def _on_sample_failed(self, layer: Image, binding: LayerBinding, error: Exception) -> None:
        key = (binding.tensor, binding.channel)
        if key not in self._failed_samples:  # A dismissed notification stays dismissed.
            self._failed_samples.add(key)
            text = f"The contrast of {layer.name} will be set once it can be read. "
            self._notifications.show_message(key, text + format_error(error), is_error=True)
        self._retry_timer.start()


def _lacks_contrast(binding: LayerBinding) -> bool:
    return not binding.tensor.is_labels and binding.channel not in binding.tensor.contrasts
