"""The gallery: a grid with the thumbnail of each image of a server, or of a search."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qtpy.QtCore import (
    QItemSelectionModel,
    QModelIndex,
    QPoint,
    QStringListModel,
    Qt,
    QTimer,
    Signal,
)
from qtpy.QtGui import QHideEvent, QKeyEvent, QPainter, QPaintEvent, QResizeEvent, QShowEvent
from qtpy.QtWidgets import QListView, QWidget

from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core.natural_order import get_natural_key
from napari_biotensor.gui.catalog.dragging import build_link_data, start_drag
from napari_biotensor.gui.catalog.rows import ROOT_ROW, CatalogRow, GalleryItem, fetch_gallery_items
from napari_biotensor.gui.catalog.viewport import list_visible_indexes
from napari_biotensor.gui.tasks.task_runner import TaskRunner

# By menu text. The sort is stable, and the items arrive in the order of their paths.
SORT_KEYS: dict[str, Callable[[GalleryItem], Any]] = {
    "By folder": lambda item: 0,
    "By name": lambda item: get_natural_key(item.row.name),
    "Largest first": lambda item: -item.nbytes,
    "By format": lambda item: item.format_name,
}


class GalleryOptions(NamedTuple):
    """The order and the filters of the gallery. An empty `format_name` matches every format."""

    sort_name: str = next(iter(SORT_KEYS))
    format_name: str = ""
    requires_labels: bool = False


class GalleryModel(QStringListModel):
    """The names of `rows`. Qt stores them, so that its layout makes no calls into Python."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.rows: list[CatalogRow] = []

    def get_row(self, index: QModelIndex) -> CatalogRow:
        return self.rows[index.row()] if index.isValid() else ROOT_ROW


class GalleryView(QListView):
    """Has the signals and the row accessors of `CatalogTreeView`. It fetches only while visible."""

    visible_rows_changed = Signal()
    open_requested = Signal()
    listing_finished = Signal(object)
    # Emitted with the sorted names of the formats in the listing.
    formats_changed = Signal(list)

    def __init__(self, runner: TaskRunner, parent: QWidget) -> None:
        super().__init__(parent)
        self.row_model = GalleryModel(self)
        # Whether the images of the current server and search have arrived.
        self.is_listed = False
        self._runner = runner
        self._connection: Connection | None = None
        self._search_text = ""
        self._items: list[GalleryItem] = []
        self._options = GalleryOptions()
        self._is_stale = False
        self._update_timer = QTimer(self, singleShot=True, interval=0)
        self._update_timer.timeout.connect(self.visible_rows_changed)
        self.setModel(self.row_model)
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setDragEnabled(True)
        self.setUniformItemSizes(True)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.verticalScrollBar().valueChanged.connect(lambda _: self._update_timer.start())
        self.doubleClicked.connect(self.open_requested)

    def show_catalog(self, connection: Connection | None, search_text: str) -> None:
        """Discard all rows, and show the images that match `search_text`."""
        self._runner.discard_request(self)
        self._connection, self._search_text = connection, search_text
        self._items, self.is_listed = [], False
        self.set_options(self._options)
        self.refresh_rows()

    def refresh_rows(self) -> None:
        """Fetch the listing again: now, after the pending request, or when the view is shown."""
        self._is_stale = True
        if self._connection and self.isVisible() and self not in self._runner:
            self._is_stale = False
            fetch_items = partial(fetch_gallery_items, self._connection, self._search_text)
            self._runner.run_request(
                self, fetch_items, self._show_items, self.listing_finished.emit
            )

    def set_options(self, options: GalleryOptions) -> None:
        """Sort and filter the images. The selection and the scroll position are kept."""
        self._options = options
        items = (
            item
            for item in self._items
            if options.format_name in ("", item.format_name)
            if item.row.has_labels or not options.requires_labels
        )
        rows = [item.row for item in sorted(items, key=SORT_KEYS[options.sort_name])]
        selected_ids = {row.id for row in self.get_selected_rows()}
        scroll_position = self.verticalScrollBar().value()
        self.row_model.setStringList([])
        self.row_model.rows = rows
        self.row_model.setStringList([row.name for row in rows])
        for position, row in enumerate(rows if selected_ids else ()):
            if row.id in selected_ids:
                flag = QItemSelectionModel.SelectionFlag.Select
                self.selectionModel().setCurrentIndex(self.row_model.index(position), flag)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scroll_position)
        self._update_timer.start()

    def get_visible_indexes(self) -> list[QModelIndex]:
        """Return the indexes of the cells in the viewport, or none while the view is hidden."""
        return list_visible_indexes(self, QPoint(2, 0), self.get_adjacent_index)

    def get_adjacent_index(self, index: QModelIndex, step: int) -> QModelIndex:
        return self.row_model.index(index.row() + step)

    def get_selected_rows(self) -> list[CatalogRow]:
        return list(map(self.row_model.get_row, sorted(self.selectedIndexes())))

    def startDrag(self, supportedActions: Qt.DropAction) -> None:
        assert self._connection
        start_drag(self, build_link_data(self._connection.link, self.get_selected_rows()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.open_requested.emit()
        else:
            super().keyPressEvent(event)
        event.accept()  # Otherwise napari also handles the key.

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.row_model.rows:
            text = "No image matches." if self.is_listed else "Loading…"
            QPainter(self.viewport()).drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, text)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_timer.start()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self._is_stale:
            self.refresh_rows()
        self._update_timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._update_timer.start()

    def _show_items(self, items: list[GalleryItem]) -> None:
        self._items, self.is_listed = items, True
        self.formats_changed.emit(sorted({item.format_name for item in items}))
        self.set_options(self._options)
        self.listing_finished.emit(None)
        if self._is_stale:
            self.refresh_rows()
