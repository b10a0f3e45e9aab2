"""Dragging rows of the tree or the gallery out of the dock, as links."""

from collections.abc import Iterable

from qtpy.QtCore import QMimeData, Qt, QUrl
from qtpy.QtGui import QDrag
from qtpy.QtWidgets import QWidget

from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.protocol.links import Link


def build_link_data(server_link: Link, rows: Iterable[CatalogRow]) -> QMimeData:
    """Return the links of the tensors in `rows`, both as URLs and as text."""
    links = [str(server_link.with_array_id(row.id)) for row in rows if row.is_tensor]
    mime_data = QMimeData()
    mime_data.setUrls([QUrl(link) for link in links])
    mime_data.setText("\n".join(links))
    return mime_data


def start_drag(source: QWidget, mime_data: QMimeData) -> None:
    drag = QDrag(source)
    drag.setMimeData(mime_data)
    drag.exec(Qt.DropAction.CopyAction)
