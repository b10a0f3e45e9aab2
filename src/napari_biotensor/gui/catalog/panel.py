"""The catalog of one server: its directories, search results and gallery, and the details panel."""

from napari.utils.theme import Theme
from qtpy.QtCore import QItemSelectionModel, QPoint, Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QSplitter, QStackedWidget, QWidget

from napari_biotensor.client.api import Client
from napari_biotensor.gui.catalog.delegate import CellDelegate, RowDelegate
from napari_biotensor.gui.catalog.details_panel import DetailsPanel
from napari_biotensor.gui.catalog.gallery_view import GalleryView
from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.gui.catalog.status_poller import StatusPoller
from napari_biotensor.gui.catalog.tree_view import CatalogTreeView
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.gui.widgets.notification_panel import create_plain_label


class CatalogPanel(QSplitter):
    """Displays the directory tree or the search results, above the details of the selected row."""

    selection_changed = Signal()
    open_requested = Signal()
    # Emitted with the row that `select_adjacent_image` has selected.
    image_reached = Signal(object)
    # Emitted with the global position of the context menu.
    menu_requested = Signal(QPoint)
    # Emitted with the error of a failed listing, or with None after a successful one.
    listing_finished = Signal(object)

    def __init__(self, runner: TaskRunner, theme: Theme, parent: QWidget) -> None:
        super().__init__(Qt.Orientation.Vertical, parent)
        self._client: Client | None = None
        self._search_text = ""
        self.status_poller = StatusPoller(runner, self)
        self.status_poller.changed.connect(self._repaint_tree)
        self.directory_tree = CatalogTreeView(runner, self)
        self.search_tree = CatalogTreeView(runner, self)
        self.gallery = GalleryView(runner, self)
        self._is_gallery_shown = False
        # The argument of a `select_adjacent_image` that waits for rows; otherwise 0.
        self._pending_step = 0
        trees: list[CatalogTreeView | GalleryView]
        trees = [self.directory_tree, self.search_tree, self.gallery]
        self._delegates = [RowDelegate(tree, self.status_poller, theme) for tree in trees[:2]]
        self._delegates.append(CellDelegate(self.gallery, self.status_poller, theme))
        # The details appear after a possible second click, since they can cover the clicked row.
        self._details_timer = QTimer(self, singleShot=True)
        self._details_timer.setInterval(QApplication.doubleClickInterval())
        self._details_timer.timeout.connect(self._show_details)
        self.empty_label = create_plain_label()
        self.empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._pages = QStackedWidget()
        self.details_panel = DetailsPanel(runner, self.status_poller, theme, self)
        for tree, delegate in zip(trees, self._delegates, strict=True):
            tree.setItemDelegate(delegate)
            tree.visible_rows_changed.connect(self._sync_with_tree)
            tree.selectionModel().selectionChanged.connect(self._sync_with_tree)
            tree.open_requested.connect(self.open_requested)
            tree.listing_finished.connect(self.listing_finished)
            tree.customContextMenuRequested.connect(self._on_context_menu_requested)
            self._pages.addWidget(tree)
        self._pages.addWidget(self.empty_label)
        self.addWidget(self._pages)
        self.addWidget(self.details_panel)
        self.setSizes([600, 400])
        self.listing_finished.connect(self._resume_step)

    @property
    def current_view(self) -> CatalogTreeView | GalleryView:
        """The gallery, or else the search tree while there is a search text, or the directories."""
        if self._is_gallery_shown:
            return self.gallery
        return self.search_tree if self._search_text else self.directory_tree

    def set_gallery_shown(self, is_shown: bool) -> None:
        self._is_gallery_shown = is_shown
        self._pages.setCurrentWidget(self.current_view)
        self._sync_with_tree()

    def select_adjacent_image(self, step: int) -> None:
        """Select the next image if `step` is 1, or the previous if it is -1.

        Folders and files on the way are expanded, so `image_reached` may be emitted later.
        """
        view, self._pending_step = self.current_view, 0
        start = view.currentIndex() if view.selectedIndexes() else None
        index = view.get_adjacent_index(start, step) if start else view.row_model.index(0, 0)
        while index.isValid() and (row := view.row_model.get_row(index)).row_type != "image":
            is_container = row.row_type in ("directory", "group") and row.has_children
            if isinstance(view, CatalogTreeView) and is_container and not view.isExpanded(index):
                view.expand(index)
                return self.select_adjacent_image(step)
            if row.row_type == "loading":
                view.scrollTo(index)  # Rows are fetched when they are visible.
                self._pending_step = step
                return None
            index = view.get_adjacent_index(index, step)
        if index.isValid():
            flag = QItemSelectionModel.SelectionFlag.ClearAndSelect
            view.selectionModel().setCurrentIndex(index, flag)
            self.image_reached.emit(view.row_model.get_row(index))
        return None

    def show_server(self, client: Client | None) -> None:
        """Display the catalog of `client`, or refresh it if it is already displayed."""
        if client and client is self._client:
            self.refresh_rows()
            return
        self._client = client
        self._search_text = ""
        self.directory_tree.show_catalog(client.connection if client else None)
        self.search_tree.show_catalog(None)
        self.gallery.show_catalog(client.connection if client else None, "")
        self._sync_with_tree()

    def set_search_text(self, text: str) -> None:
        """Display the search results for `text`, or the directory tree if `text` is blank."""
        if self._client and text.strip() != self._search_text:
            self._search_text = text.strip()
            connection = self._client.connection if self._search_text else None
            self.search_tree.show_catalog(connection, CatalogRow("search", self._search_text, ""))
            self.gallery.show_catalog(self._client.connection, self._search_text)
            self._sync_with_tree()

    def refresh_rows(self) -> None:
        """Refetch the rows of each view, and the upload statuses."""
        self.status_poller.invalidate_upload_statuses()
        self.directory_tree.refresh_rows()
        self.search_tree.refresh_rows()
        self.gallery.refresh_rows()

    def set_open_array_ids(self, array_ids: set[str]) -> None:
        """Set the tensors whose rows have the "open" badge."""
        for delegate in self._delegates:
            delegate.open_array_ids = array_ids
        self._repaint_tree()

    def set_theme(self, theme: Theme) -> None:
        for delegate in self._delegates:
            delegate.theme = theme
        self.details_panel.theme = theme
        self.details_panel.render_page()

    def _sync_with_tree(self, *_: object) -> None:
        """Update the current page, the polled tensors and the details panel from the tree."""
        tree = self.current_view
        self.empty_label.setText(
            "Nothing matches." if self._search_text else "There are no images here yet."
        )
        # The gallery fetches its rows only while it is visible.
        is_empty = tree is not self.gallery and not tree.row_model.rowCount()
        self._pages.setCurrentWidget(self.empty_label if is_empty else tree)
        selected_rows = tree.get_selected_rows()
        current_row = tree.row_model.get_row(tree.currentIndex())
        details_row = (
            current_row if current_row in selected_rows else next(iter(selected_rows), None)
        )
        visible_rows = map(tree.row_model.get_row, tree.get_visible_indexes())
        visible_ids = [row.id for row in visible_rows if row.is_tensor]
        selected_id = ""
        if details_row and details_row.is_tensor and self.isVisible():
            selected_id = details_row.id
        self.status_poller.watch_tensors(self._client, visible_ids, selected_id)
        self.details_panel.show_row(self._client, details_row)
        if details_row is None or details_row.row_type in ("directory", "group"):
            self._details_timer.stop()
            self.details_panel.hide()
        elif self.details_panel.isHidden() and not self._details_timer.isActive():
            self._details_timer.start()
        self.selection_changed.emit()

    def _resume_step(self, error: Exception | None) -> None:
        step, self._pending_step = self._pending_step, 0
        if step and error is None:
            self.select_adjacent_image(step)

    def _show_details(self) -> None:
        self.details_panel.show()
        self.refresh()
        self.details_panel.verticalScrollBar().setValue(0)
        self.current_view.scrollTo(self.current_view.currentIndex())

    def _repaint_tree(self) -> None:
        self.current_view.viewport().update()

    def _on_context_menu_requested(self, position: QPoint) -> None:
        self.menu_requested.emit(self.current_view.viewport().mapToGlobal(position))
