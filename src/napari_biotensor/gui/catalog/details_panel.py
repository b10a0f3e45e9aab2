"""The panel that describes the selected catalog row."""

import json
import re
from functools import partial
from html import escape

from napari.utils.theme import Theme
from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QImage, QTextDocument
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QTextBrowser, QVBoxLayout, QWidget

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import format_dimensions, format_properties
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.gui.catalog import badges
from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.gui.catalog.status_poller import StatusPoller
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.gui.widgets.address_bar import elide_location
from napari_biotensor.layers.loading.axis_layout import build_tensor_layout
from napari_biotensor.layers.loading.channels import choose_channel_displays

# In pixels.
_PREVIEW_SIZE = 96
_BADGE_SIZE = 13
_MAX_CHANNELS = 24
_MAX_METADATA_CHARACTERS = 2_000_000


class DetailsPanel(QTextBrowser):
    """Displays a row's thumbnail, badges and properties as HTML."""

    def __init__(
        self, runner: TaskRunner, status_poller: StatusPoller, theme: Theme, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self.theme = theme
        self._runner = runner
        self._status_poller = status_poller
        self._client: Client | None = None
        self._row: CatalogRow | None = None
        self._info: TensorInfo | None = None
        self._properties_html = ""
        self.setOpenLinks(False)
        self.hide()
        self.anchorClicked.connect(self.show_metadata)
        status_poller.changed.connect(self._on_status_changed)

    def show_row(self, client: Client | None, row: CatalogRow | None) -> None:
        """Display `row` and request its properties, or clear the panel if `row` is None."""
        if (client, row) != (self._client, self._row):
            self._client = client
            self._row = row
            self._info = None
            self._properties_html = ""
            self._runner.discard_request(self)
            self.verticalScrollBar().setValue(0)
            self._request_properties()
            self.render_page()

    def render_page(self) -> None:
        """Rebuild the HTML, and preserve the scroll position."""
        scroll_position = self.verticalScrollBar().value()
        self.setHtml(self._build_page_html(self._row) if self._row else "")
        self.verticalScrollBar().setValue(scroll_position)

    def show_metadata(self) -> None:
        """Open a dialog with the tensor's metadata as JSON."""
        if self._info and self._row:
            self._runner.run_request(
                (self, "metadata"),
                partial(json.dumps, self._info.metadata, indent=2, ensure_ascii=False),
                partial(self._open_metadata_dialog, self._row.name),
                format_error,
            )

    def _open_metadata_dialog(self, name: str, text: str) -> None:
        if len(text) > _MAX_METADATA_CHARACTERS:
            text = (
                f"{text[:_MAX_METADATA_CHARACTERS]}\n… `napari-biotensor info --json` has the rest."
            )
        dialog = QDialog(self, windowTitle=f"Metadata of {name}")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        QVBoxLayout(dialog).addWidget(QPlainTextEdit(text, readOnly=True))
        dialog.resize(560, 640)
        dialog.show()

    def _request_properties(self) -> None:
        if self._client and self._row and self._row.is_tensor:
            self._runner.run_request(
                self,
                partial(_fetch_properties, self._client, self._row.id),
                self._show_properties,
                self._show_error,
            )

    def _show_properties(self, result: tuple[TensorInfo | None, str]) -> None:
        self._info, self._properties_html = result
        self.render_page()

    def _show_error(self, error: Exception) -> None:
        self._show_properties((None, f"<p>{escape(format_error(error))}</p>"))

    def _on_status_changed(self, array_id: str) -> None:
        if self._row and array_id == self._row.id:
            info = self._status_poller.get_status(array_id).info
            is_current = info and self._info and info.content_version == self._info.content_version
            if info and not is_current and self not in self._runner:
                self._request_properties()
            if not self.textCursor().hasSelection():
                self.render_page()

    def _build_page_html(self, row: CatalogRow) -> str:
        title = f"<b>{escape(row.name)}</b>"
        if not row.is_tensor:
            return f"<p>{title}</p><p>{escape(row.detail)}</p><p>{escape(row.path)}</p>"
        lines = [title]
        if row.directory:
            lines.append(f"<span style='color:gray'>{escape(elide_location(row.directory))}</span>")
        for badge in badges.get_status_badges(self._status_poller.get_status(row.id)):
            icon = badges.render_badge(badge, self.theme)
            icon_tag = self._embed_image(badge.icon_name, icon, _BADGE_SIZE)
            lines.append(f"{icon_tag} {escape(badge.text)}")
        preview_cell = ""
        if thumbnail := self._status_poller.get_thumbnail(row.id):
            preview_tag = self._embed_image("preview", thumbnail, _PREVIEW_SIZE)
            preview_cell = f"<td width={_PREVIEW_SIZE + 6}>{preview_tag}</td>"
        page = f"<table width='100%'><tr>{preview_cell}<td>{'<br>'.join(lines)}</td></tr></table>"
        page += self._properties_html
        if self._info and self._info.metadata:
            page += (
                f'<p><a href="metadata" style="color:{self.theme.text.as_hex()}">'
                "Show all metadata</a></p>"
            )
        return page

    def _embed_image(self, name: str, image: QImage, max_size: int) -> str:
        """Add `image` to the document as the resource `name`, and return its `<img>` tag."""
        size = image.size().scaled(max_size, max_size, Qt.AspectRatioMode.KeepAspectRatio)
        # The document would scale the image without smoothing.
        scaled_image = image.scaled(
            size * self.devicePixelRatioF(),
            Qt.AspectRatioMode.IgnoreAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
        self.document().addResource(
            QTextDocument.ResourceType.ImageResource.value, QUrl(name), scaled_image
        )
        return f'<img src="{name}" width={size.width()} height={max(size.height(), 1)}>'


def _fetch_properties(client: Client, array_id: str) -> tuple[TensorInfo, str]:
    """Return the tensor's description, and an HTML table of its properties."""
    info = client.describe(array_id, metadata=True)
    sections = {"Size": [format_dimensions(info.dim_labels, info.shape)]} | format_properties(info)
    properties = {
        heading: "<br>".join(map(escape, lines))
        for heading, lines in sections.items()
        if heading not in ("Axes", "Levels", "Chunks")
    }
    if len(info.pyramid) > 1:
        stored_count = 1 + sum(level.native for level in info.pyramid[1:])
        properties["Pyramid"] = f"{len(info.pyramid)} levels, {stored_count} of them stored"
    # These values wrap only after a comma, which is between two axes.
    for heading in properties.keys() & ("Voxel", "Extent", "Origin"):
        properties[heading] = re.sub("(?<!,) ", "&nbsp;", properties[heading])
    displays = choose_channel_displays(info, build_tensor_layout(info))
    if len(displays) > 1:
        entries = [
            f'<span style="color:#{bytes(display.color).hex()}">■</span>&nbsp;'
            f"{escape(display.name or f'C{channel}')}"
            for channel, display in enumerate(displays[:_MAX_CHANNELS])
        ]
        if len(displays) > _MAX_CHANNELS:
            entries.append("…")
        properties["Channels"] = ", ".join(entries)
    table_rows = (
        f"<tr><td style='color:gray'>{heading}&nbsp;</td><td>{text}</td></tr>"
        for heading, text in properties.items()
    )
    return info, f"<table>{''.join(table_rows)}</table>"
