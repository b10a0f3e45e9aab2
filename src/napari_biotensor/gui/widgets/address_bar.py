"""The address bar, and the page that the dock shows while no server is connected."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import (
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.gui.tasks.task import Callback
from napari_biotensor.gui.widgets.notification_panel import create_plain_label

_MAX_LOCATION_LENGTH = 44
_MAX_RECENT_ROWS = 6


def elide_location(location: str) -> str:
    """Return `location`, with an ellipsis in the middle if it is too long for the dock."""
    if len(location) <= _MAX_LOCATION_LENGTH:
        return location
    half_length = _MAX_LOCATION_LENGTH // 2
    return f"{location[: half_length - 1]}…{location[-half_length:]}"


def format_menu_text(location: str) -> str:
    """Elide `location` for a button or a menu entry, and escape "&", which marks a shortcut."""
    return elide_location(location).replace("&", "&&")


class AddressBar(QLineEdit):
    """The input field for a link, a `host:port` or a path."""

    address_entered = Signal(str)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setPlaceholderText("Link, host:port, file or folder")
        self.setAccessibleName("Address")
        self.returnPressed.connect(lambda: self.address_entered.emit(self.text()))

    def add_recent_actions(self, menu: QMenu) -> None:
        """Add an action to `menu` for each recent location."""
        for location in recent_locations.list_locations():
            menu.addAction(
                format_menu_text(location), lambda location=location: self._enter_address(location)
            )

    def _enter_address(self, location: str) -> None:
        self.setText(location)
        self.address_entered.emit(location)


class WelcomePage(QWidget):
    """A hint, a button for each label in `callbacks`, and the recent images and locations."""

    # Emitted with a link or a location.
    recent_chosen = Signal(str)

    def __init__(self, callbacks: dict[str, Callback], parent: QWidget) -> None:
        super().__init__(parent)
        layout = QVBoxLayout(self)
        hint_label = create_plain_label(
            "Enter a server's address above, or drop a link, a file or a folder here."
        )
        hint_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        layout.addStretch(1)
        layout.addWidget(hint_label)
        layout.addSpacing(8)
        self.buttons = {label: QPushButton(label, autoDefault=True) for label in callbacks}
        for label, button in self.buttons.items():
            button.clicked.connect(lambda *_, label=label: callbacks[label]())
            layout.addWidget(button, alignment=Qt.AlignmentFlag.AlignHCenter)
            button.setMinimumWidth(180)
        self.recent_list = QListWidget()
        self.recent_list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent_list.itemClicked.connect(self._emit_address)
        layout.addSpacing(8)
        layout.addWidget(self.recent_list, 4)
        layout.addStretch(1)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.recent_list.clear()
        locations = recent_locations.list_locations()[:-1]
        for heading, title_by_address in (
            ("Recent images", recent_locations.list_recent_images()),
            ("Recent places", {location: location for location in locations}),
        ):
            if title_by_address:
                QListWidgetItem(heading, self.recent_list).setFlags(Qt.ItemFlag.NoItemFlags)
            for address, title in list(title_by_address.items())[:_MAX_RECENT_ROWS]:
                item = QListWidgetItem(f"  {title}", self.recent_list)
                item.setData(Qt.ItemDataRole.UserRole, address)
        self.recent_list.setVisible(self.recent_list.count() > 0)

    def _emit_address(self, item: QListWidgetItem) -> None:
        if address := item.data(Qt.ItemDataRole.UserRole):
            self.recent_chosen.emit(address)
