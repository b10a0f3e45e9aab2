"""The dialog of the "Unattached work…" menu entry."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QComboBox, QListWidget

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import format_work_content
from napari_biotensor.client.unattached import UnattachedWork
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.layers.loading.layer_binding import list_bound_layers
from napari_biotensor.protocol.array_ids import is_attachment_id
from napari_biotensor.protocol.source_urls import get_source_name, split_segments

_STATUS_TEXTS = {
    "missing": "No longer in",
    "replaced": "Replaced by another image in",
    "unknown": "Its folder has not been opened yet:",
}
_HELP_TEXT = (
    "If the image has only moved, or its disk is not connected, open its folder, and the work "
    "returns by itself. To relink to an image that is not offered, open that image first."
)


class UnattachedWorkDialog(FormDialog):
    """Lists the work of `client`'s server whose image is gone, to relink or delete it."""

    def __init__(self, controller: ViewerController, client: Client) -> None:
        super().__init__(controller, "Unattached work")
        self.work_list = QListWidget(spacing=3, wordWrap=True)
        self.target_box = QComboBox()
        self.target_box.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self._client = client
        self._entries: list[UnattachedWork] = []
        # The work for which Delete has been pressed once.
        self._deletion_candidate: UnattachedWork | None = None
        self.setMinimumWidth(520)
        self.form_layout.addRow(self.work_list)
        self.form_layout.addRow("Relink to", self.target_box)
        self.add_buttons({"Relink": self._relink_work, "Delete": self._delete_work}, "Close")
        self.work_list.currentRowChanged.connect(self._show_selected_work)
        self._refresh_list()

    def _refresh_list(self) -> None:
        fetch_entries = self._client.list_unattached_work
        self.run_request(self, fetch_entries, self._show_entries)

    def _show_entries(self, entries: list[UnattachedWork]) -> None:
        self.work_list.clear()
        self._entries = entries
        for work in entries:
            *directories, name = split_segments(work.source_url)
            status = f"{_STATUS_TEXTS[work.status]} {'/'.join(directories)}"
            self.work_list.addItem(f"{name}: {format_work_content(work)}\n{status}")
        self.work_list.setCurrentRow(0)
        self._show_selected_work(self.work_list.currentRow())

    def _show_selected_work(self, index: int) -> None:
        self._deletion_candidate = None
        self.target_box.clear()
        has_selection = 0 <= index < len(self._entries)
        for array_id, text in (
            self._list_targets(self._entries[index]).items() if has_selection else ()
        ):
            self.target_box.addItem(text, array_id)
        self.buttons["Relink"].setEnabled(self.target_box.count() > 0)
        self.buttons["Delete"].setEnabled(has_selection)
        self.message_label.setText(_HELP_TEXT if self._entries else "All work has its image.")

    def _list_targets(self, work: UnattachedWork) -> dict[str, str]:
        """Return the text of each image that the server suggests or that is open, by array id."""
        targets = {
            array_id: "/".join(split_segments(url)[-3:])
            for array_id, url in work.candidates.items()
        }
        for _, binding in list_bound_layers(self.viewer):
            tensor, array_id = binding.tensor, binding.tensor.info.array_id
            is_image = not is_attachment_id(array_id) and array_id != work.image_id
            if is_image and tensor.client.url == self._client.url:
                targets.setdefault(array_id, f"{tensor.title} (open)")
        return targets

    def _relink_work(self) -> bool:
        work = self._entries[self.work_list.currentRow()]
        target_id = self.target_box.currentData()
        return self._start_change(partial(self._client.relink_work, work.image_id, target_id))

    def _delete_work(self) -> bool:
        work = self._entries[self.work_list.currentRow()]
        if work != self._deletion_candidate:
            self._deletion_candidate = work
            raise InvalidRequestError(
                f"This permanently deletes {format_work_content(work)} of "
                f"{get_source_name(work.source_url)}. Press Delete again to confirm."
            )
        return self._start_change(partial(self._client.delete_work, work.image_id))

    def _start_change(self, change: Callable[[], None]) -> bool:
        """Run `change` in the background. Return False, so that the dialog stays open."""

        def on_success(_: None) -> None:
            self.controller.catalog_modified.emit()
            self._refresh_list()

        self.run_request("change", change, on_success)
        return False
