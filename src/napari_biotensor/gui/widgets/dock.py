"""The dock widget: its controls, their layout and their signal connections."""

from collections.abc import Callable
from functools import partial

import napari
from napari.utils.events import EventEmitter
from napari.utils.theme import get_theme
from qtpy.QtCore import QEvent, QSize, QTimer
from qtpy.QtGui import QColor, QKeySequence, QShortcut
from qtpy.QtWidgets import (
    QCheckBox,
    QHBoxLayout,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from napari_biotensor.errors import AuthenticationError, ServerUnavailableError
from napari_biotensor.gui.catalog.gallery_bar import GalleryBar
from napari_biotensor.gui.catalog.panel import CatalogPanel
from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.gui.controllers.connection import ConnectionController
from napari_biotensor.gui.controllers.layer_commands import LAYER_COMMANDS, run_layer_command
from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.gui.experiment.follow_checkbox import FollowCheckBox
from napari_biotensor.gui.experiment.plate_panel import PlatePanel
from napari_biotensor.gui.napari_compat import get_main_window
from napari_biotensor.gui.tasks.task import Callback, format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.gui.widgets.address_bar import AddressBar, WelcomePage, format_menu_text
from napari_biotensor.gui.widgets.drop_filter import DropFilter
from napari_biotensor.gui.widgets.menus import LocationsMenu, SelectionMenu
from napari_biotensor.gui.widgets.notification_panel import NotificationPanel
from napari_biotensor.gui.widgets.share_banner import ShareBanner
from napari_biotensor.gui.widgets.style import build_style_sheet
from napari_biotensor.gui.widgets.unattached_button import UnattachedWorkButton
from napari_biotensor.layers.loading.layer_binding import list_bound_layers

_SEARCH_DEBOUNCE_MS = 150


class Browser(QWidget):
    """The dock widget, which shows one server's catalog and the viewer's notifications."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self._controller = get_viewer_controller(napari_viewer)
        self._viewer = self._controller.viewer
        self._runner = TaskRunner()
        self.connection = ConnectionController(self._controller, self._runner, self)
        self.address_bar = AddressBar(self)
        self.notification_panel = NotificationPanel(self._controller.notifications, self)
        self.search_field = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.catalog = CatalogPanel(self._runner, get_theme(self._viewer.theme), self)
        self.unattached_button = UnattachedWorkButton(self._controller, self._runner)
        self.locations_menu = LocationsMenu(
            self._controller, self.connection, self.address_bar, self.unattached_button, self
        )
        self.selection_menu = SelectionMenu(self._controller, self.catalog, self)
        self.welcome_page = WelcomePage(self._build_welcome_callbacks(), self)
        self.open_button = _create_button("Open", self.selection_menu.open_rows)
        self.gallery_button = QPushButton("Gallery", checkable=True)
        self.gallery_bar = GalleryBar(self)
        self.contrast_checkbox = QCheckBox("Keep contrast")
        self.contrast_checkbox.setToolTip("Give the next or previous image the current contrast")
        self.share_banner = ShareBanner(self._controller.sharing, self)
        self.plate_panel = PlatePanel(self._controller, self)
        self.follow_checkbox = FollowCheckBox(self._controller.follower, self)
        self.layer_menu = QMenu(self)
        self._pages = QStackedWidget()
        self._search_timer = QTimer(self, singleShot=True, interval=_SEARCH_DEBOUNCE_MS)
        self._build_layout()
        self._connect_signals()
        self._install_drop_filters()
        self._connect_napari_events()
        self._show_location("")
        self._apply_theme()
        QTimer.singleShot(0, self.connection.restore_location)

    def open_address(self, text: str) -> None:
        """Browse a server or a path, or open a link."""
        self.connection.open_address(text)

    def sizeHint(self) -> QSize:
        return QSize(340, 800)

    def event(self, event: QEvent) -> bool:
        # napari removes a closed dock's widget from its window, but does not delete it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._runner.close()
            self.connection.disconnect_server()
            self.deleteLater()
        return bool(super().event(event))

    def _build_welcome_callbacks(self) -> dict[str, Callback]:
        callbacks: dict[str, Callback] = {}
        if url := recent_locations.get_environment_url():
            callbacks[format_menu_text(url)] = partial(self.open_address, url)
        callbacks["Open folder…"] = self.locations_menu.choose_directory
        callbacks["Browse sample data"] = self.connection.show_samples
        return callbacks

    def _build_layout(self) -> None:
        self._pages.addWidget(self.welcome_page)
        self._pages.addWidget(self.catalog)
        locations_button = _create_menu_button(
            "▾", self.locations_menu, "Recent servers and folders"
        )
        selection_button = _create_menu_button(
            "More ▾", self.selection_menu, "More for the selected rows"
        )
        layer_button = _create_menu_button(
            "Layer ▾", self.layer_menu, "Extract, upload or share the selected layer"
        )
        directory_button = _create_button("Open folder…", self.locations_menu.choose_directory)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setSpacing(4)
        share_button = _create_button("Share…", self.locations_menu.choose_shared_directory)
        share_button.setToolTip("Share a folder with colleagues on your network")
        layout.addLayout(_create_row_layout(self.address_bar, locations_button, share_button))
        layout.addLayout(
            _create_row_layout(self.search_field, self.gallery_button, directory_button)
        )
        layout.addWidget(self.gallery_bar)
        self.gallery_bar.hide()
        layout.addWidget(self._pages, 1)
        # Below the rows, so that a notification does not move them.
        layout.addWidget(self.plate_panel)
        layout.addWidget(self.follow_checkbox)
        layout.addWidget(self.notification_panel)
        layout.addWidget(self.share_banner)
        layout.addWidget(self.unattached_button)
        step_buttons = [
            self._create_step_button("◀", -1, "Previous image", "Ctrl+PgUp"),
            self._create_step_button("▶", 1, "Next image", "Ctrl+PgDown"),
        ]
        layout.addLayout(
            _create_row_layout(
                self.open_button, *step_buttons, self.contrast_checkbox, selection_button
            )
        )
        layer_row = QHBoxLayout()
        for name in ("Extract…", "Upload layer…"):
            layer_row.addWidget(
                _create_button(name, partial(run_layer_command, name, self._viewer))
            )
        layer_row.addWidget(layer_button)
        layout.addLayout(layer_row)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def _create_step_button(self, text: str, step: int, name: str, keys: str) -> QPushButton:
        button = _create_button(text, partial(self.catalog.select_adjacent_image, step))
        button.setToolTip(f"{name}, in place of the open one ({keys})")
        button.setAccessibleName(name)
        QShortcut(QKeySequence(keys), self).activated.connect(button.click)
        return button

    def _replace_image(self, row: CatalogRow) -> None:
        if client := self.connection.client:
            keep_contrast = self.contrast_checkbox.isChecked()
            self._controller.opener.replace_image(
                client, row.id, row.name, keep_contrast=keep_contrast
            )

    def _connect_signals(self) -> None:
        self.gallery_button.toggled.connect(self.catalog.set_gallery_shown)
        self.gallery_button.toggled.connect(self.gallery_bar.setVisible)
        self.gallery_bar.options_changed.connect(self.catalog.gallery.set_options)
        self.catalog.gallery.formats_changed.connect(self.gallery_bar.set_formats)
        self.address_bar.address_entered.connect(self.open_address)
        self.welcome_page.recent_chosen.connect(self.open_address)
        self.connection.location_changed.connect(self._show_location)
        self.connection.directory_added.connect(self.catalog.directory_tree.expand_when_loaded)
        self.connection.catalog_changed.connect(self.catalog.refresh_rows)
        self.connection.catalog_changed.connect(self.unattached_button.refresh_count)
        self.search_field.textChanged.connect(lambda: self._search_timer.start())
        self.search_field.returnPressed.connect(self._focus_search_results)
        self._search_timer.timeout.connect(self._apply_search_text)
        self.catalog.open_requested.connect(self.selection_menu.open_rows)
        self.catalog.image_reached.connect(self._replace_image)
        self.catalog.menu_requested.connect(self.selection_menu.popup)
        self.catalog.listing_finished.connect(self._on_listing_finished)
        self.catalog.selection_changed.connect(self._update_open_button)
        for name in LAYER_COMMANDS:
            self.layer_menu.addAction(name, partial(run_layer_command, name, self._viewer))

    def _install_drop_filters(self) -> None:
        self.setAcceptDrops(True)
        DropFilter(
            [self, self.address_bar, self.search_field],
            self,
            on_links=self._on_dock_drop,
            on_files=self.connection.serve_paths,
        )
        canvas_widgets = get_main_window(self._viewer).centralWidget().findChildren(QWidget)
        DropFilter(
            [widget for widget in canvas_widgets if widget.acceptDrops()],
            self,
            on_links=self._on_canvas_drop,
        )

    def _connect_napari_events(self) -> None:
        layer_events = self._viewer.layers.events
        subscriptions = [
            (self._viewer.events.theme, self._apply_theme),
            (layer_events.inserted, self._update_open_badges),
            (layer_events.removed, self._update_open_badges),
        ]
        for emitter, callback in subscriptions:
            emitter.connect(callback)
        self.destroyed.connect(partial(_release_resources, self._runner, subscriptions))

    def _show_location(self, location: str) -> None:
        self.address_bar.setText(location)
        self.search_field.clear()
        self.search_field.setEnabled(bool(location))
        self.gallery_button.setEnabled(bool(location))
        self._pages.setCurrentWidget(self.catalog if location else self.welcome_page)
        self.catalog.show_server(self.connection.client)
        self.unattached_button.hide()
        self._update_open_badges()

    def _on_dock_drop(self, links: list[str]) -> None:
        for link in links:
            self.open_address(link)

    def _on_canvas_drop(self, links: list[str]) -> None:
        for link in links:
            self.connection.open_address(link, browse_server=self.connection.client is None)

    def _apply_search_text(self) -> None:
        self.catalog.set_search_text(self.search_field.text())

    def _focus_search_results(self) -> None:
        self._apply_search_text()
        self.catalog.current_view.setFocus()

    def _update_open_button(self) -> None:
        selected_rows = self.catalog.current_view.get_selected_rows()
        self.open_button.setEnabled(any(row.can_open for row in selected_rows))

    def _on_listing_finished(self, error: Exception | None) -> None:
        notifications = self._controller.notifications
        client = self.connection.client
        if error is None:
            notifications.set_notification(CatalogPanel, None)
        elif isinstance(error, AuthenticationError) and client:
            self.open_address(client.url)
        elif isinstance(error, ServerUnavailableError):
            self.connection.report_unreachable(error)
        else:
            notifications.show_message(
                CatalogPanel,
                format_error(error),
                is_error=True,
                buttons={"Retry": self.catalog.refresh_rows},
            )

    def _update_open_badges(self) -> None:
        url = self.connection.client.url if self.connection.client else None
        tensors = (binding.tensor for _, binding in list_bound_layers(self._viewer))
        self.catalog.set_open_array_ids(
            {tensor.info.array_id for tensor in tensors if tensor.client.url == url}
        )

    def _apply_theme(self) -> None:
        theme = get_theme(self._viewer.theme)
        self.setStyleSheet(build_style_sheet(theme))
        self.catalog.set_theme(theme)
        self.plate_panel.well_grid.accent_color = QColor(theme.current.as_hex())


def _release_resources(
    runner: TaskRunner, subscriptions: list[tuple[EventEmitter, Callable[[], None]]], *_: object
) -> None:
    runner.close()
    for emitter, callback in subscriptions:
        emitter.disconnect(callback)


def _create_button(text: str, callback: Callback) -> QPushButton:
    button = QPushButton(text, autoDefault=True)
    button.clicked.connect(lambda: callback())
    return button


def _create_menu_button(text: str, menu: QMenu, tooltip: str) -> QPushButton:
    button = QPushButton(text, toolTip=tooltip)
    button.setMenu(menu)
    return button


def _create_row_layout(stretched_widget: QWidget, *other_widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.addWidget(stretched_widget, 1)
    for widget in other_widgets:
        layout.addWidget(widget)
    return layout
