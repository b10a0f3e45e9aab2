"""Keeps the paintable layer of one label set under the view, and saves its edits."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from napari import Viewer
from napari.layers import Labels
from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.errors import BiotensorError
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Callback, Notification, Task
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.editing.paint_layer import PaintLayer, is_paintable
from napari_biotensor.layers.editing.session import EditSession
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.layers.loading.layer_data import open_layers
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.napari_compat import is_stroke_in_progress
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.layers.viewer.user_transform import copy_changed_transform
from napari_biotensor.protocol.array_ids import get_short_name
from napari_biotensor.protocol.links import parse_link

# The window follows the view after it has been still for this long.
_UPDATE_DELAY_MS = 80


class LabelEditor(QObject):
    """Edits the label set of `base_layer` until its paintable layer is removed."""

    # Emitted with the editor, which has released its journal.
    finished = Signal(object)

    def __init__(
        self,
        viewer: Viewer,
        base_layer: Labels,
        notifications: NotificationCenter,
        runner: TaskRunner,
        on_saved: Callable[[], object],
        parent: QObject,
    ) -> None:
        self.tensor = tensor = require_layer_binding(base_layer).tensor
        self.paint = PaintLayer(
            viewer, base_layer, EditSession(tensor.client, tensor.info, tensor.image)
        )
        super().__init__(parent)
        self._viewer, self._notifications, self._runner = viewer, notifications, runner
        self._on_saved = on_saved
        # The mode to return to when the layer can be painted again.
        self._mode = "paint"
        self._status = self._hint = ""
        self._is_finished = self._is_paintable = False
        self._timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MS)
        self._timer.timeout.connect(self._update_window)
        layer, camera, dims = self.paint.layer, viewer.scene.camera, viewer.dims
        layer.editable = False
        view_events = (
            camera.events.center,
            camera.events.zoom,
            dims.events.point,
            dims.events.order,
        )
        self._subscriptions = [
            *((emitter, self._on_view_changed) for emitter in (*view_events, dims.events.ndisplay)),
            (viewer.canvas.events.size, self._on_view_changed),
            (layer.events.paint, self.record_edits),
            # Undoing emits only this.
            (layer.events.set_data, self._schedule_update),
            (viewer.layers.events.removed, self._finish_if_removed),
        ]
        self._show_status()
        viewer.add_layer(layer)
        for emitter, callback in self._subscriptions:
            emitter.connect(callback)
        self._find_max_label()
        self._update_window()

    @property
    def has_edits(self) -> bool:
        return bool(self.paint.session.journal)

    @property
    def set_name(self) -> str:
        return get_short_name(self.tensor.info.array_id)

    def record_edits(self) -> None:
        try:
            self.paint.record_edits()
        except BiotensorError as error:
            self._notifications.show_message((self, "journal"), str(error), is_error=True)
        self._show_status()

    def save_edits(self, on_saved: Callable[[], object] = lambda: None) -> None:
        """Start a task that saves a new version, on which the editing then continues."""
        self.record_edits()
        session, client = self.paint.session, self.tensor.client

        def upload_version(task: Task) -> tuple[list[LayerRequest], int]:
            info, revision = session.save_version(
                lambda done, total: task.show_progress(f"{task.title}…", done / total),
                task.cancel_event,
                lambda warning: task.ask_confirmation(warning, "Save anyway"),
            )
            info = client.describe(info.array_id, metadata=True)
            return open_layers(client, info, parse_link(info.link)), revision

        def on_success(result: tuple[list[LayerRequest], int]) -> None:
            (request,), revision = result
            self.record_edits()
            self._on_saved()
            name = get_short_name(request.tensor.info.array_id)
            self._notifications.show_confirmation((self, "saved"), f"Saved as {name}.")
            # Edits that were made meanwhile stay unsaved, together with those before them.
            if session.journal.revision == revision and not self._is_finished:
                session.journal.discard()
                self._replace_base(request)
                on_saved()

        key = (self, "saving")
        if not self._notifications.is_busy(key):
            self._notifications.start_task(
                f"Saving {self.set_name}", upload_version, on_success, key=key
            )

    def discard_edits(self) -> None:
        self.paint.window = None
        self.paint.session.journal.discard()
        self._viewer.layers.remove(self.paint.layer)

    def release_journal(self) -> None:
        """Stop editing. Unsaved edits stay in their file."""
        self._is_finished = True
        for emitter, callback in self._subscriptions:
            emitter.disconnect(callback)
        self._runner.discard_request(self)
        with suppress(BiotensorError):
            self.paint.record_edits()
        self.paint.window = None
        self.paint.session.journal.close()

    def _confirm_discard(self) -> None:
        self._notifications.start_task(
            "Discarding the edits",
            partial(ask_to_discard, self.set_name),
            lambda _: None if self._is_finished else self.discard_edits(),
            key=(self, "discarding"),
        )

    def _finish_if_removed(self) -> None:
        if self.paint.layer not in self._viewer.layers:
            self.release_journal()
            self._timer.stop()
            self._notifications.stop_task((self, "maximum"))
            self._notifications.set_notification(self, None)
            self.paint.base_layer.visible = True
            self.finished.emit(self)

    def _replace_base(self, request: LayerRequest) -> None:
        paint, layers = self.paint, self._viewer.layers
        old_layer, old_session = paint.base_layer, paint.session
        request.overrides["visible"] = False
        (new_layer,) = get_layer_manager(self._viewer).add_layers([request])
        assert isinstance(new_layer, Labels)
        new_layer.opacity, new_layer.contour = old_layer.opacity, old_layer.contour
        new_layer.colormap = old_layer.colormap
        copy_changed_transform(old_layer, new_layer)
        layers.move(layers.index(new_layer), layers.index(paint.layer))
        if old_layer in layers:
            layers.remove(old_layer)
        layers.selection.active = paint.layer
        self.tensor = tensor = request.tensor
        paint.replace_base(
            new_layer, EditSession(tensor.client, tensor.info, tensor.image, resume=False)
        )
        paint.session.max_painted_label = old_session.max_painted_label
        self._runner.discard_request(self)
        self._update_window()

    def _find_max_label(self) -> None:
        def set_max_label(max_label: int) -> None:
            self.paint.max_base_label = max_label

        if self.paint.max_base_label is None:
            version = self.paint.session.version
            self._notifications.start_task(
                f"Finding the largest label of {self.set_name}",
                lambda task: version.find_max_label(task.report_bytes),
                set_max_label,
                key=(self, "maximum"),
            )
        else:
            self.paint.layer.selected_label = min(self.paint.get_max_label() + 1, 2**32 - 1)

    def _schedule_update(self) -> None:
        self._timer.start()

    def _on_view_changed(self) -> None:
        # napari would paint the window's plane from any other.
        box = self.paint.get_view_box()
        if box is None or not self.paint.is_in_plane(box):
            self._set_paintable(is_paintable=False)
        self._timer.start()

    def _update_window(self) -> None:
        paint = self.paint
        self.record_edits()
        box = paint.get_view_box()
        is_covered = box is not None and paint.contains_box(box)
        # An erased pixel would show the base.
        if paint.base_layer.visible == is_covered:
            paint.base_layer.visible = not is_covered
        can_paint = box is not None and (is_covered or is_paintable(box))
        self._set_paintable(is_paintable=can_paint and box is not None and paint.is_in_plane(box))
        hint = "Zoom in to paint." if box else "Show a plane of the image to paint."
        self._show_status("" if can_paint else hint)
        if box and can_paint and not is_covered:
            read_base = partial(paint.session.read_base, paint.add_margin(box))
            self._runner.run_request(self, read_base, self._move_window, self._report_read_error)

    def _move_window(self, result: tuple[Box, Pixels]) -> None:
        if is_stroke_in_progress(self.paint.layer):
            self._timer.start()
            return
        self.record_edits()
        self.paint.move_window(*result)
        self._notifications.set_notification((self, "reading"), None)
        self._update_window()

    def _report_read_error(self, error: Exception) -> None:
        buttons: dict[str, Callback] = {"Retry": self._update_window}
        self._notifications.show_message(
            (self, "reading"), str(error), is_error=True, buttons=buttons
        )

    def _set_paintable(self, *, is_paintable: bool) -> None:
        layer = self.paint.layer
        if self._is_paintable and not is_paintable:
            self._mode = layer.mode
        # napari makes a layer editable whenever its data or its slicing changes.
        layer.editable = is_paintable
        if is_paintable and not self._is_paintable:
            layer.mode = self._mode
        self._is_paintable = is_paintable

    def _show_status(self, hint: str | None = None) -> None:
        self._hint = self._hint if hint is None else hint
        name = self.set_name
        text = f"{name} has unsaved edits." if self.has_edits else f"Editing {name}."
        if self._is_finished or self._status == (status := f"{text} {self._hint}".strip()):
            return
        self._status = status
        self.paint.layer.name = f"{'* ' * self.has_edits}Edit {name}"
        buttons: dict[str, Callback] = {
            "Stop editing": partial(self._viewer.layers.remove, self.paint.layer)
        }
        if self.has_edits:
            buttons = {"Save as new version": self.save_edits, "Discard…": self._confirm_discard}
        self._notifications.set_notification(self, Notification(status, "info", buttons))


def ask_to_discard(set_name: str, task: Task) -> None:
    """Return if the user confirms. Otherwise `task` is cancelled."""
    task.ask_user(f"Discard the unsaved edits of {set_name}? This cannot be undone.", "Discard")
