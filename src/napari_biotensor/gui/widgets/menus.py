"""The dock's menus, whose entries are created when they open."""

import os

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from napari_biotensor.gui.catalog.panel import CatalogPanel
from napari_biotensor.gui.catalog.row_actions import RowActions
from napari_biotensor.gui.controllers.connection import ConnectionController
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.disk_cache import DiskCacheDialog
from napari_biotensor.gui.dialogs.offline_copies import OfflineCopiesDialog
from napari_biotensor.gui.dialogs.series import SeriesDialog
from napari_biotensor.gui.dialogs.share import ShareDialog
from napari_biotensor.gui.widgets.address_bar import AddressBar
from napari_biotensor.gui.widgets.unattached_button import UnattachedWorkButton


class LocationsMenu(QMenu):
    """The recent locations, and the commands that need no selected row."""

    def __init__(
        self,
        controller: ViewerController,
        connection: ConnectionController,
        address_bar: AddressBar,
        unattached_button: UnattachedWorkButton,
        parent: QWidget,
    ) -> None:
        super().__init__(parent)
        self._controller = controller
        self._connection = connection
        self._address_bar = address_bar
        self._unattached_button = unattached_button
        self.aboutToShow.connect(self._populate_menu)

    def choose_directory(self) -> None:
        """Prompt for a directory, and browse it."""
        if directory := self._ask_for_directory("Open folder"):
            self._connection.serve_paths([directory])

    def choose_series_directory(self) -> None:
        """Prompt for a directory, and for the axes in the names of its files."""
        if directory := self._ask_for_directory("Open as series"):
            SeriesDialog(self._controller, lambda: [directory]).open()

    def choose_shared_directory(self) -> None:
        """Prompt for a directory, starting at the browsed one, and for how to share it."""
        location = self._address_bar.text()
        start = location if os.path.isdir(location) else ""
        if directory := self._ask_for_directory("Share folder", start):
            ShareDialog(self._controller, directory).open()

    def _ask_for_directory(self, title: str, start: str = "") -> str:
        return str(QFileDialog.getExistingDirectory(self.parentWidget(), title, start))

    def _populate_menu(self) -> None:
        controller, client = self._controller, self._connection.client
        self.clear()
        self._address_bar.add_recent_actions(self)
        self.addAction("Sample data", self._connection.show_samples)
        self.addSeparator()
        self.addAction("Open as series…", self.choose_series_directory)
        self.addAction("Share folder…", self.choose_shared_directory)
        self.addAction("Offline copies…", lambda: OfflineCopiesDialog(controller).open())
        self.addAction("Disk cache settings…", lambda: DiskCacheDialog(controller).open())
        open_work_dialog = self._unattached_button.open_dialog
        self.addAction("Unattached work…", open_work_dialog).setEnabled(bool(client))
        local_server = controller.services.local_server
        is_remote = client is not None and not local_server.owns_link(client.connection.link)
        self.addAction("Forget this server", self._connection.forget_server).setEnabled(is_remote)


class SelectionMenu(QMenu):
    """The `RowActions` of the rows that are selected in `catalog`."""

    def __init__(
        self, controller: ViewerController, catalog: CatalogPanel, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self._controller = controller
        self._catalog = catalog
        # The menu's actions hold no strong reference to this object.
        self._row_actions: RowActions | None = None
        self.aboutToShow.connect(self._populate_menu)

    def open_rows(self) -> None:
        if row_actions := self._create_row_actions():
            row_actions.open_rows()

    def _create_row_actions(self) -> RowActions | None:
        client = self._controller.browsed_client
        rows = self._catalog.current_view.get_selected_rows()
        return RowActions(self._controller, client, rows) if client else None

    def _populate_menu(self) -> None:
        self.clear()
        self._row_actions = self._create_row_actions()
        if self._row_actions:
            self._row_actions.populate_menu(self)
