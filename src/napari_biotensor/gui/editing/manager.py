"""Starts a window's label editors, offers abandoned edits, and asks about edits on closing."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari import Viewer
from napari.layers import Labels, Layer
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QMessageBox

from napari_biotensor.client.api import Client
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.core import grid
from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.gui.controllers.layer_opener import LayerOpener
from napari_biotensor.gui.editing.editor import LabelEditor, ask_to_discard
from napari_biotensor.gui.napari_compat import get_main_window, is_interactive_close
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Callback, Task
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.editing.journal import (
    EditJournal,
    JournalHeader,
    open_abandoned_journals,
)
from napari_biotensor.layers.editing.paint_layer import MAX_VIEW_PIXELS, is_paintable
from napari_biotensor.layers.editing.session import get_journal_address, make_journal_header
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.protocol.array_ids import get_short_name, is_label_set_id


class LabelEditingManager(QObject):
    """`on_saved` is called after each new version."""

    def __init__(
        self,
        viewer: Viewer,
        notifications: NotificationCenter,
        runner: TaskRunner,
        opener: LayerOpener,
        on_saved: Callable[[], object],
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._viewer, self._notifications, self._runner = viewer, notifications, runner
        self._opener, self._on_saved = opener, on_saved
        self._window = get_main_window(viewer)
        self.editors: list[LabelEditor] = []

    def start_editing(self, layer: Layer) -> None:
        """Make the view of the label set in `layer` paintable."""
        binding = get_layer_binding(layer)
        for editor in self.editors:
            if layer is editor.paint.layer or (
                binding and binding.tensor.link == editor.tensor.link
            ):
                self._viewer.layers.selection.active = editor.paint.layer
                return
        if not (
            binding and isinstance(layer, Labels) and is_label_set_id(binding.tensor.info.array_id)
        ):
            raise InvalidRequestError("Select a label set that is stored with its image.")
        if binding.tensor.original_link:
            raise InvalidRequestError("An offline copy cannot be edited: open the original.")
        editor = LabelEditor(
            self._viewer, layer, self._notifications, self._runner, self._on_saved, self
        )
        editor.finished.connect(self._on_editor_finished)
        self.editors.append(editor)
        self._window.installEventFilter(self)
        self._notifications.set_notification((self, binding.tensor.info.array_id), None)
        while (box := editor.paint.get_view_box()) and not is_paintable(box):
            excess = math.prod(grid.get_box_shape(box)) / MAX_VIEW_PIXELS
            self._viewer.scene.camera.zoom *= 1.5 * math.sqrt(excess)
        self._warn_if_read_only(binding.tensor)

    def offer_abandoned_edits(self, tensor: OpenTensor) -> None:
        """Show a notification for each label set of the tensor's image that has unsaved edits."""
        client = tensor.client

        def offer_if_matching(header: JournalHeader, path: Path, info: TensorInfo) -> None:
            # Meanwhile, the edits may have been restored or discarded.
            is_edited = any(editor.paint.session.journal.path == path for editor in self.editors)
            is_abandoned = path.exists() and not is_edited
            if is_abandoned and header.is_same_set(make_journal_header(client, info, tensor.image)):
                self._offer_journal(client, header, path)

        for journal in open_abandoned_journals(tensor.image.array_id):
            journal.close()
            header, path = journal.header, journal.path
            if header.address == get_journal_address(client):
                self._offer_journal(client, header, path)
            else:  # The server may have another address now, or be another that has the same ids.
                describe = partial(client.describe, header.array_id)
                on_described = partial(offer_if_matching, header, path)
                self._runner.run_request(path, describe, on_described, lambda _: None)

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Close:
            return False
        for editor in list(self.editors) if is_interactive_close(event) else ():
            editor.record_edits()
            if editor.has_edits and not self._ask_before_closing(editor):
                event.ignore()
                return True
        return False

    def _ask_before_closing(self, editor: LabelEditor) -> bool:
        """Return whether the window may close now."""
        box = QMessageBox(self._window)
        box.setWindowTitle("Unsaved edits")
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"{editor.set_name} has unsaved edits.")
        roles = QMessageBox.ButtonRole
        save = box.addButton("Save as new version", roles.AcceptRole)
        keep = box.addButton("Keep for later", roles.ActionRole)
        discard = box.addButton("Discard", roles.DestructiveRole)
        box.setEscapeButton(box.addButton("Cancel", roles.RejectRole))
        box.exec()
        box.deleteLater()
        if box.clickedButton() is save:
            editor.save_edits(on_saved=partial(self._window.close, confirm_need=True))
        elif box.clickedButton() is discard:
            editor.discard_edits()
        return box.clickedButton() in (keep, discard)

    def _offer_journal(self, client: Client, header: JournalHeader, path: Path) -> None:
        key, name = (self, header.array_id), get_short_name(header.array_id)

        def confirm_and_discard(task: Task) -> None:
            ask_to_discard(name, task)
            if journal := EditJournal.open_file(path):
                journal.discard()

        def start_discarding() -> None:
            self._notifications.start_task(
                "Discarding the edits", confirm_and_discard, lambda _: None, key=key
            )

        buttons: dict[str, Callback] = {
            "Restore": partial(self._restore_edits, client, header.array_id),
            "Discard…": start_discarding,
        }
        self._notifications.show_message(
            key, f"{name} has edits that were never saved.", buttons=buttons
        )

    def _restore_edits(self, client: Client, array_id: str) -> None:
        def start_editing(layer: Layer) -> None:
            try:
                self.start_editing(layer)
            except BiotensorError as error:
                self._notifications.show_message((self, array_id), str(error), is_error=True)

        link = client.connection.link.with_array_id(array_id)
        self._opener.ensure_layer(link, client, start_editing)

    def _warn_if_read_only(self, tensor: OpenTensor) -> None:
        def check_health(health: dict[str, object]) -> None:
            if not health.get("writable"):
                text = "The server is read-only, so edits cannot be saved until it accepts uploads."
                self._notifications.show_message((self, "read-only"), text, is_error=True)

        self._runner.run_request(self, tensor.client.health, check_health, lambda _: None)

    def _on_editor_finished(self, editor: LabelEditor) -> None:
        self.editors.remove(editor)
        if not self.editors:
            self._window.removeEventFilter(self)
        self.offer_abandoned_edits(editor.tensor)
