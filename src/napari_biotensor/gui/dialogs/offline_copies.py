"""The dialog of the "Offline copies…" menu entry."""

from functools import partial

from qtpy.QtWidgets import QListWidget

from napari_biotensor.client.formatting import format_bytes, format_count
from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.gui.controllers.authentication import Authenticator
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.protocol.links import parse_link
from napari_biotensor.transfer import offline
from napari_biotensor.transfer.offline import OfflineCopy


class OfflineCopiesDialog(FormDialog):
    """Lists the offline copies with their size and freshness, to open, update or remove them."""

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(controller, "Offline copies")
        self.copy_list = QListWidget()
        self._copies: list[OfflineCopy] = []
        self.form_layout.addRow(self.copy_list)
        self.add_buttons(
            {
                "Open": self._open_copy,
                "Update or resume": self._update_copy,
                "Remove": self._remove_copy,
            },
            close_label="Close",
        )
        self._refresh_list()

    def _refresh_list(self, *_: object) -> None:
        self.run_request(self, _list_copies_with_sizes, self._show_copies)

    def _show_copies(self, copies_with_sizes: list[tuple[OfflineCopy, int]]) -> None:
        self._copies = [copy for copy, _ in copies_with_sizes]
        self.copy_list.clear()
        for index, (copy, size) in enumerate(copies_with_sizes):
            status = f"copied {copy.date}" if copy.copied_at else "unfinished"
            self.copy_list.addItem(
                f"{copy.title}\n{format_bytes(size)} · {status} · {parse_link(copy.link).address}"
            )
            self.run_request(
                copy.directory,
                partial(_fetch_freshness_text, self.controller.services.authenticator, copy),
                partial(self._show_freshness, index, copy),
            )
        self.copy_list.setCurrentRow(0)
        total_size = format_bytes(sum(size for _, size in copies_with_sizes))
        self.message_label.setText(
            f"{format_count(len(self._copies), 'image')}, taking {total_size} "
            f"in {offline.get_copies_directory()}"
        )

    def _show_freshness(self, index: int, copy: OfflineCopy, text: str) -> None:
        # The list may have been refreshed since the request started.
        is_current = index < len(self._copies) and self._copies[index] == copy
        if is_current and (item := self.copy_list.item(index)):
            item.setText(f"{item.text()}\n{text}")

    def _require_selected_copy(self) -> OfflineCopy:
        if not self.copy_list.selectedItems():
            raise InvalidRequestError("Select a copy first.")
        return self._copies[int(self.copy_list.currentRow())]

    def _open_copy(self) -> None:
        copy = self._require_selected_copy()
        self.controller.opener.open_link(parse_link(copy.link), name=copy.title)

    def _update_copy(self) -> None:
        copy = self._require_selected_copy()
        self.controller.offline_copies.start_copy(parse_link(copy.link), copy.title, confirm=False)

    def _remove_copy(self) -> bool:
        """Start removing the selected copy. Return False, so that the dialog stays open."""
        copy = self._require_selected_copy()
        self.run_request("remove", copy.remove, self._refresh_list)
        return False


def _list_copies_with_sizes() -> list[tuple[OfflineCopy, int]]:
    return [(copy, copy.disk_bytes()) for copy in offline.offline_copies()]


def _fetch_freshness_text(authenticator: Authenticator, copy: OfflineCopy) -> str:
    link = parse_link(copy.link)
    try:
        _, tensors = authenticator.connect_to_server(
            link, partial(offline.describe_originals, array_id=link.array_id), None
        )
    except BiotensorError:
        return "Its original cannot be reached now."
    return f"{offline.FRESHNESS_TEXTS[copy.get_freshness(tensors)].capitalize()}."
