"""Names the wells or tiles of the displayed plate or mosaic, on the canvas and the status bar."""

from napari import Viewer
from qtpy.QtCore import QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QLabel

from napari_biotensor.gui.experiment.plate_header import PlateHeader
from napari_biotensor.gui.napari_compat import CanvasHooks, get_main_window
from napari_biotensor.layers.viewer.members import MemberView, find_member_view


class MemberTracker(QObject):
    """Keeps `view` up to date with one window's layers."""

    view_changed = Signal()
    camera_moved = Signal()

    def __init__(self, viewer: Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self.view: MemberView | None = None
        self.status_label = QLabel(textFormat=Qt.TextFormat.PlainText)
        self.status_label.hide()
        get_main_window(viewer).statusBar().addPermanentWidget(self.status_label)
        self.headers: list[PlateHeader] = []
        if CanvasHooks.supports_viewer(viewer):
            self.headers = [PlateHeader(CanvasHooks(viewer).widget, axis) for axis in (0, 1)]
        self._timer = QTimer(self, singleShot=True, interval=0)
        self._timer.timeout.connect(self._update_view)
        layer_events, dims_events = viewer.layers.events, viewer.dims.events
        for emitter in (layer_events, dims_events.ndisplay, dims_events.order):
            emitter.connect(self._schedule_update)
        viewer.canvas.grid.events.enabled.connect(self._schedule_update)
        viewer.scene.camera.events.connect(self._on_camera_moved)
        viewer.cursor.events.position.connect(self._update_status)
        self._schedule_update()

    def _schedule_update(self) -> None:
        self._timer.start()

    def _update_view(self) -> None:
        view = find_member_view(self._viewer)
        if view and (self._viewer.canvas.grid.enabled or not view.is_plane_displayed):
            view = None
        has_changed = (view and view.tensor) is not (self.view and self.view.tensor)
        self.view = view
        if has_changed:
            for header in self.headers:
                header.set_view(view if view and view.layout.well_pitch else None)
            self.status_label.setVisible(view is not None)
            self.status_label.clear()
            self.view_changed.emit()

    def _on_camera_moved(self) -> None:
        if self.view:
            for header in self.headers:
                header.update()
            self.camera_moved.emit()

    def _update_status(self) -> None:
        if self.view and self.view.layer in self._viewer.layers:
            self.status_label.setText(self.view.format_member_at(self._viewer.cursor.position))
