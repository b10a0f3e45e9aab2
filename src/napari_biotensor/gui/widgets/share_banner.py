"""The frame that stays in the dock while a directory is shared."""

from qtpy.QtWidgets import QApplication, QVBoxLayout, QWidget

from napari_biotensor.gui.controllers.sharing import ShareController
from napari_biotensor.gui.tasks.task import Callback, Notification
from napari_biotensor.gui.widgets.notification_panel import NotificationFrame
from napari_biotensor.protocol.locations import get_location_name


class ShareBanner(QWidget):
    """Names the shared directory, and has the buttons that copy its credentials and stop it."""

    def __init__(self, sharing: ShareController, parent: QWidget) -> None:
        super().__init__(parent)
        self._sharing = sharing
        buttons: dict[str, Callback] = {
            "Copy invitation": lambda: self._copy_text(
                sharing.server and sharing.server.invitation
            ),
            "Copy token": lambda: self._copy_text(sharing.server and sharing.server.token),
            "Stop": sharing.stop_sharing,
        }
        self.frame = NotificationFrame(Notification("", "info", buttons))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.frame)
        sharing.changed.connect(self._update_text)
        self._update_text()

    def _update_text(self) -> None:
        if server := self._sharing.server:
            access = "with uploads" if server.accepts_uploads else "without uploads"
            self.frame.label.setText(
                f"Sharing {get_location_name(server.directory)} at {server.link.address}, "
                f"{access}. Send the token apart from the invitation."
            )
        self.setVisible(server is not None)

    def _copy_text(self, text: object) -> None:
        QApplication.clipboard().setText(str(text or ""))
