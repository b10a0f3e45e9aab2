"""An event filter for links and files that are dropped on a widget."""

from collections.abc import Callable, Iterable

from qtpy.QtCore import QEvent, QMimeData, QObject, Qt
from qtpy.QtWidgets import QWidget

from napari_biotensor.protocol.links import is_link

_DRAG_EVENT_TYPES = (QEvent.Type.DragEnter, QEvent.Type.DragMove, QEvent.Type.Drop)
DropHandler = Callable[[list[str]], object]


class DropFilter(QObject):
    """Accepts links, and also files if `on_files` is set. Other drops reach the widget."""

    def __init__(
        self,
        widgets: Iterable[QWidget],
        parent: QObject,
        on_links: DropHandler,
        on_files: DropHandler | None = None,
    ) -> None:
        super().__init__(parent)
        self._on_links = on_links
        self._on_files = on_files
        for widget in widgets:
            widget.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() not in _DRAG_EVENT_TYPES:
            return False
        mime_data = event.mimeData()
        links = _extract_links(mime_data)
        paths = [url.toLocalFile() for url in mime_data.urls() if url.isLocalFile()]
        if not (links or (paths and self._on_files)):
            return False
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        if event.type() == QEvent.Type.Drop:
            if links:
                self._on_links(links)
            if paths and self._on_files:
                self._on_files(paths)
        return True


def _extract_links(mime_data: QMimeData) -> list[str]:
    urls = [url.toEncoded().data().decode() for url in mime_data.urls()]
    candidates = urls or mime_data.text().splitlines()
    return [text for text in candidates if is_link(text)]
