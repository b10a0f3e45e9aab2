"""The catalog tree, which fetches rows as they become visible.

A refresh preserves the scroll position, the selection and the expanded rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from qtpy.QtCore import (
    QEvent,
    QMimeData,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    Qt,
    QTimer,
    Signal,
)
from qtpy.QtGui import QHideEvent, QKeyEvent, QResizeEvent, QShowEvent
from qtpy.QtWidgets import QTreeView, QWidget

from napari_biotensor.client.catalog.directories import is_within
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.gui.catalog.dragging import build_link_data, start_drag
from napari_biotensor.gui.catalog.rows import (
    ROOT_ROW,
    UPLOADS_ROW,
    CatalogRow,
    RowKey,
    fetch_next_page,
    fetch_uploads_row,
    refetch_rows,
)
from napari_biotensor.gui.catalog.tree_model import CatalogTreeModel
from napari_biotensor.gui.catalog.viewport import list_visible_indexes
from napari_biotensor.gui.tasks.task_runner import TaskRunner

# None denotes the root, because an invalid persistent index denotes a removed row.
_ParentIndex: TypeAlias = QPersistentModelIndex | None


class CatalogTreeView(QTreeView):
    """Displays the directories, or the search results, of one server."""

    # Rows have entered or left the viewport.
    visible_rows_changed = Signal()
    open_requested = Signal()
    # Emitted with the error of a failed listing, or with None after a successful one.
    listing_finished = Signal(object)

    def __init__(self, runner: TaskRunner, parent: QWidget) -> None:
        super().__init__(parent)
        self.row_model = CatalogTreeModel(self)
        self.row_model.reset_root(ROOT_ROW)
        self._runner = runner
        self._connection: Connection | None = None
        # For each parent with a pending request: whether it needs a refresh after that request.
        self._pending_requests: dict[RowKey, bool] = {}
        self._expanded_keys: set[RowKey] = set()
        # Selected rows that a refresh has removed. They are selected again if they reappear.
        self._removed_selection_keys: set[RowKey] = set()
        self._has_failed = False
        self._has_deferred_uploads = False
        self._directory_to_expand = ""
        self._update_timer = QTimer(self, singleShot=True, interval=0)
        self._update_timer.timeout.connect(self._update_visible_rows)
        self.setModel(self.row_model)
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setSelectionMode(QTreeView.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setExpandsOnDoubleClick(False)
        self.setDragEnabled(True)
        self.verticalScrollBar().valueChanged.connect(self._schedule_update)
        self.expanded.connect(self._on_expanded)
        self.collapsed.connect(self._on_collapsed)
        self.doubleClicked.connect(self._activate_index)

    def show_catalog(self, connection: Connection | None, root_row: CatalogRow = ROOT_ROW) -> None:
        """Discard all rows and pending requests, and show the children of `root_row`."""
        for key in self._pending_requests:
            self._runner.discard_request((self, key))
        self._connection = connection
        self._has_failed = False
        self._pending_requests.clear()
        self._expanded_keys.clear()
        self._removed_selection_keys.clear()
        self.row_model.reset_root(root_row)
        self._schedule_update()

    def refresh_rows(self) -> None:
        """Refetch the children of expanded rows. Collapsed rows are refetched on expansion."""
        self._has_failed = False
        for parent in self._iter_expanded_indexes(QModelIndex()):
            self._request_children(parent, is_refresh=True)
        self._schedule_update()

    def expand_when_loaded(self, name: str) -> None:
        """Expand the top-level directory `name` as soon as its row is loaded."""
        self._directory_to_expand = name
        self._schedule_update()

    def get_visible_indexes(self) -> list[QModelIndex]:
        """Return the indexes of the rows in the viewport, or none while the tree is hidden."""
        return list_visible_indexes(self, QPoint(0, 0), self.get_adjacent_index)

    def get_adjacent_index(self, index: QModelIndex, step: int) -> QModelIndex:
        """Return the row below `index` if `step` is 1, or above it if `step` is -1."""
        return self.indexBelow(index) if step > 0 else self.indexAbove(index)

    def get_selected_rows(self) -> list[CatalogRow]:
        return [self.row_model.get_row(index) for index in self.selectedIndexes()]

    def build_mime_data(self) -> QMimeData:
        assert self._connection
        return build_link_data(self._connection.link, self.get_selected_rows())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._activate_index(self.currentIndex())
        else:
            super().keyPressEvent(event)
        # Otherwise napari also handles the key, and moves a slider or deletes a layer.
        event.accept()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._schedule_update()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._schedule_update()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._schedule_update()

    def startDrag(self, supportedActions: Qt.DropAction) -> None:
        start_drag(self, self.build_mime_data())

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        if self._has_deferred_uploads:
            self._has_deferred_uploads = False
            self._request_children(QModelIndex(), is_refresh=True)

    def _activate_index(self, index: QModelIndex) -> None:
        if any(row.can_open for row in self.get_selected_rows()):
            self.open_requested.emit()
        else:
            self.setExpanded(index, not self.isExpanded(index))

    def _on_expanded(self, index: QModelIndex) -> None:
        self._expanded_keys.add(self.row_model.get_row(index).key)
        for parent in self._iter_expanded_indexes(index):
            if self.row_model.get_child_rows(parent):
                self._request_children(parent, is_refresh=True)
        self._schedule_update()

    def _on_collapsed(self, index: QModelIndex) -> None:
        self._expanded_keys.discard(self.row_model.get_row(index).key)
        self._schedule_update()

    def _iter_expanded_indexes(self, parent: QModelIndex) -> Iterator[QModelIndex]:
        """Yield `parent` and, recursively, its expanded children."""
        yield parent
        for index in self._iter_expanded_children(parent):
            yield from self._iter_expanded_indexes(index)

    def _iter_expanded_children(self, parent: QModelIndex) -> Iterator[QModelIndex]:
        if self._expanded_keys:
            yield from filter(self.isExpanded, self.row_model.iter_child_indexes(parent))

    def _schedule_update(self) -> None:
        self._update_timer.start()

    def _update_visible_rows(self) -> None:
        """Request the next page for each visible `LOADING_ROW`."""
        if self._directory_to_expand:
            self._expand_requested_directory()
        for index in self.get_visible_indexes():
            if self.row_model.get_row(index).row_type == "loading" and not self._has_failed:
                self._request_children(index.parent(), is_refresh=False)
        self.visible_rows_changed.emit()

    def _expand_requested_directory(self) -> None:
        for index in self.row_model.iter_child_indexes(QModelIndex()):
            row = self.row_model.get_row(index)
            if row.row_type == "directory" and is_within(row.id, self._directory_to_expand):
                self._directory_to_expand = ""
                self.expand(index)
                self.scrollTo(index)
                return

    def _request_children(self, parent: QModelIndex, *, is_refresh: bool) -> None:
        """Fetch the next page of `parent` or, with `is_refresh`, all its loaded children.

        A pending request is never replaced, so that frequent catalog changes cannot starve it.
        """
        row = self.row_model.get_row(parent)
        if row.key in self._pending_requests:
            self._pending_requests[row.key] |= is_refresh
        elif connection := self._connection:
            self._pending_requests[row.key] = False
            loaded_rows = self.row_model.get_child_rows(parent)
            if is_refresh or not loaded_rows:
                fetch_rows, update_model = _refetch_children, self.row_model.merge_rows
            else:
                fetch_rows, update_model = _fetch_more_children, self.row_model.append_page
            persistent_parent = QPersistentModelIndex(parent) if parent.isValid() else None
            self._runner.run_request(
                (self, row.key),
                partial(fetch_rows, connection, row, loaded_rows),
                partial(self._on_children_fetched, row, persistent_parent, update_model),
                partial(self._on_request_failed, row),
            )

    def _on_children_fetched(
        self,
        parent_row: CatalogRow,
        persistent_parent: _ParentIndex,
        update_model: Callable[[QModelIndex, list[CatalogRow]], list[QModelIndex]],
        child_rows: list[CatalogRow],
    ) -> None:
        needs_refresh = self._pending_requests.pop(parent_row.key)
        if persistent_parent is None or persistent_parent.isValid():
            parent = _to_model_index(persistent_parent)
            if parent_row == ROOT_ROW and update_model == self.row_model.merge_rows:
                child_rows = self._defer_new_uploads(child_rows)
            top_index = QPersistentModelIndex(self.indexAt(QPoint(0, 0)))
            is_scrolled = self.verticalScrollBar().value() > 0
            selected_keys = self._get_selected_keys()
            inserted_indexes = update_model(parent, child_rows)
            self._restore_row_states(inserted_indexes, is_only_child=len(child_rows) == 1)
            self._removed_selection_keys |= selected_keys - self._get_selected_keys()
            if is_scrolled and top_index.isValid():
                self.scrollTo(_to_model_index(top_index), QTreeView.ScrollHint.PositionAtTop)
            if needs_refresh:
                self._request_children(parent, is_refresh=True)
            for index in self._iter_expanded_children(parent):
                # The children of such a row are part of the `child_rows` that were just fetched.
                if self.row_model.get_row(index).children:
                    self._request_children(index, is_refresh=True)
        self.listing_finished.emit(None)
        self._schedule_update()

    def _defer_new_uploads(self, root_rows: list[CatalogRow]) -> list[CatalogRow]:
        """Keep the displayed uploads while new ones would move the rows under the pointer."""
        displayed_rows = self.row_model.get_child_rows(QModelIndex())
        if not (displayed_rows and self.underMouse()):
            return root_rows
        self._has_deferred_uploads = True
        uploads_rows = [row for row in displayed_rows if row.key == UPLOADS_ROW.key]
        return uploads_rows + [row for row in root_rows if row.key != UPLOADS_ROW.key]

    def _on_request_failed(self, parent_row: CatalogRow, error: Exception) -> None:
        del self._pending_requests[parent_row.key]
        self._has_failed = True
        self.listing_finished.emit(error)

    def _get_selected_keys(self) -> set[RowKey]:
        return {row.key for row in self.get_selected_rows()}

    def _restore_row_states(
        self, inserted_indexes: list[QModelIndex], *, is_only_child: bool
    ) -> None:
        """Expand and select the inserted rows that replace expanded or selected rows.

        A chain of single directories is one row, which is replaced by several rows when one of
        the directories gets a sibling.
        """
        expanded_directories = [key[1] for key in self._expanded_keys if key[0] == "directory"]
        for index in inserted_indexes:
            row = self.row_model.get_row(index)
            should_expand = row.key in self._expanded_keys or row.key == UPLOADS_ROW.key
            if row.row_type == "directory":
                has_expanded_descendant = any(
                    is_within(key, row.id) for key in expanded_directories
                )
                should_expand = should_expand or has_expanded_descendant or is_only_child
            if should_expand:
                self.expand(index)
            if row.key in self._removed_selection_keys and not self.selectedIndexes():
                self._removed_selection_keys.clear()
                self.setCurrentIndex(index)


def _to_model_index(index: _ParentIndex) -> QModelIndex:
    if index is None:
        return QModelIndex()
    return index.model().index(index.row(), 0, index.parent())


def _fetch_more_children(
    connection: Connection, parent: CatalogRow, loaded_rows: list[CatalogRow]
) -> list[CatalogRow]:
    catalog_rows = [row for row in loaded_rows if row.key != UPLOADS_ROW.key]
    rows = fetch_next_page(connection, parent, catalog_rows)
    # The pages overlap if the catalog has grown since the previous request.
    loaded_keys = {row.key for row in loaded_rows}
    return [row for row in rows if row.key not in loaded_keys]


def _refetch_children(
    connection: Connection, parent: CatalogRow, loaded_rows: list[CatalogRow]
) -> list[CatalogRow]:
    rows = refetch_rows(connection, parent, loaded_rows)
    if parent != ROOT_ROW:
        return rows
    previous_uploads_row = next((row for row in loaded_rows if row.key == UPLOADS_ROW.key), None)
    uploads_row = fetch_uploads_row(connection, previous_uploads_row)
    return [uploads_row, *rows] if uploads_row else rows
