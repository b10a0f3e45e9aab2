"""Polls the running acquisitions of one window, and follows their newest frames."""

from functools import partial

from napari import Viewer
from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.gui.controllers.layer_monitor import LayerMonitor
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Callback
from napari_biotensor.layers.loading.layer_binding import list_bound_layers
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.viewer.absent_planes import show_latest_frame
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.layers.viewer.layer_states import LayerState

_POLL_INTERVAL_MS = 150


class AcquisitionFollower(QObject):
    """Polls often while an acquisition is live. `LayerMonitor` extends the layers."""

    # `is_following` or `has_acquisition` has changed.
    changed = Signal()

    def __init__(
        self,
        viewer: Viewer,
        monitor: LayerMonitor,
        notifications: NotificationCenter,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self.is_following = False
        self.has_acquisition = False
        self._viewer = viewer
        self._monitor = monitor
        self._notifications = notifications
        self._states = get_layer_manager(viewer).states
        self._grown_links: set[str] = set()
        monitor.tensor_grew.connect(self._on_tensor_grew)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll_tensors)
        self._timer.start(_POLL_INTERVAL_MS)

    def set_following(self, is_following: bool) -> None:
        self.is_following = is_following
        self._notifications.set_notification(self, None)
        self._follow_tensors()
        self.changed.emit()

    def _list_tensors(self) -> list[OpenTensor]:
        """Return the tensors that are being acquired, or may be followed after a long pause."""
        tensors = (
            binding.tensor
            for layer, binding in list_bound_layers(self._viewer)
            if (frames := binding.tensor.info.frames)
            and (frames.is_live or self.is_following)
            and self._states.get_state(layer) is not LayerState.OUTDATED
        )
        return list(dict.fromkeys(tensors))

    def _poll_tensors(self) -> None:
        tensors = self._list_tensors()
        for tensor in tensors:
            self._monitor.poll_tensor(tensor)
        if bool(tensors) != self.has_acquisition:
            self.has_acquisition = bool(tensors)
            self.set_following(self.is_following and bool(tensors))

    def _on_tensor_grew(self, tensor: OpenTensor) -> None:
        if not self.is_following and tensor.link not in self._grown_links:
            buttons: dict[str, Callback] = {"Follow latest": partial(self.set_following, True)}
            self._notifications.show_message(
                self, f"{tensor.title} has new frames.", buttons=buttons
            )
        self._grown_links.add(tensor.link)
        self._follow_tensors()

    def _follow_tensors(self) -> None:
        """Follow the topmost image that has grown, or else the topmost one that can."""
        layers = [
            (layer, binding)
            for layer, binding in list_bound_layers(self._viewer)
            if binding.tensor.frame_axis is not None and not binding.tensor.is_labels
        ]
        layers.sort(key=lambda entry: entry[1].tensor.link in self._grown_links)
        if self.is_following and layers:
            show_latest_frame(self._viewer, *layers[-1])
