"""The dialog that proposes the axes of a file series, and lets the user correct them."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLineEdit

from napari_biotensor.client.formatting import format_axis_length, format_count
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.gui.widgets.notification_panel import create_plain_label
from napari_biotensor.protocol.series.listing import SeriesListing, list_series
from napari_biotensor.protocol.series.pattern import parse_pattern
from napari_biotensor.transfer.series_files import propose_series

_DEBOUNCE_MS = 150
_MAX_LISTED_VALUES = 5
_HELP_TEXT = (
    "{t}, {z} and {c} stand for the time point, the plane and the channel. Any other name, such "
    "as {position}, is a slider. Write * for text that is no axis, and {t=1..20} or {c=DAPI,GFP} "
    "to take only some files."
)


class SeriesDialog(FormDialog):
    """`list_paths` returns a directory, or the selected files. It runs in the background."""

    def __init__(
        self, controller: ViewerController, list_paths: Callable[[], Sequence[str]]
    ) -> None:
        super().__init__(controller, "Open as series")
        self.setMinimumSize(520, 260)
        self._directory = ""
        self._names: list[str] = []
        self.pattern_field = QLineEdit(enabled=False, maxLength=2**18)
        self.form_layout.addRow("File names", self.pattern_field)
        self.form_layout.addRow(create_plain_label(_HELP_TEXT))
        self.message_label.setText("Listing the folder…")
        self.add_buttons({"Open": self._open_series})
        self.buttons["Open"].setEnabled(False)
        self._timer = QTimer(self, singleShot=True, interval=_DEBOUNCE_MS)
        self._timer.timeout.connect(self._request_preview)
        self.pattern_field.textChanged.connect(self._on_pattern_changed)
        self.run_request(self, lambda: propose_series(list_paths()), self._show_proposal)

    def _show_proposal(self, proposal: tuple[str, list[str], str]) -> None:
        self._directory, self._names, pattern = proposal
        self.pattern_field.setEnabled(True)
        self.pattern_field.setFocus()
        self.pattern_field.setText(pattern)
        self._request_preview()

    def _on_pattern_changed(self) -> None:
        self._runner.discard_request(self)
        self.buttons["Open"].setEnabled(False)
        self._timer.start()

    def _request_preview(self) -> None:
        self._timer.stop()
        preview = partial(_preview_series, self.pattern_field.text().strip(), self._names)
        self.run_request(self, preview, self._show_preview)

    def _show_preview(self, text: str) -> None:
        self.message_label.setText(text)
        self.buttons["Open"].setEnabled(True)

    def _open_series(self) -> None:
        path = os.path.join(self._directory, self.pattern_field.text().strip())
        self.controller.show_browser().connection.serve_paths([path], location=self._directory)


def _preview_series(pattern: str, names: Sequence[str]) -> str:
    listing = list_series(parse_pattern(pattern), names)
    lines = [f"{format_count(len(listing.names), 'file')} of the {len(names):,} in this folder:"]
    for label, values in zip(listing.dim_labels, listing.values, strict=True):
        listed = ", ".join(values)
        if len(values) > _MAX_LISTED_VALUES:
            listed = f"{values[0]}, {values[1]} … {values[-1]}"
        lines.append(f"•  {format_axis_length(label, len(values))}: {listed}")
    return "\n".join([*lines, _format_missing_files(listing)])


def _format_missing_files(listing: SeriesListing) -> str:
    count = listing.file_indices.size - len(listing.names)
    if not count:
        return "No file is missing."
    names = ", ".join(islice(listing.iter_missing_names(), _MAX_LISTED_VALUES))
    others = " and others" if count > _MAX_LISTED_VALUES else ""
    return f"Missing, with empty planes: {names}{others} ({format_count(count, 'file')})."
