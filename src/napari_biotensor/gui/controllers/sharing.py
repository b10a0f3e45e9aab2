"""The directory that one window shares with other machines."""

from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Task, TaskCancelledError
from napari_biotensor.launcher import SharedServer
from napari_biotensor.protocol.locations import get_location_name

_POLL_INTERVAL_MS = 1000


class ShareController(QObject):
    """Starts and stops the shared server, and reports its unexpected exit."""

    changed = Signal()

    def __init__(self, notifications: NotificationCenter, parent: QObject) -> None:
        super().__init__(parent)
        self._notifications = notifications
        # Holds at most one server. The slot of `destroyed` cannot reach an attribute of `self`.
        self._servers: list[SharedServer] = []
        servers = self._servers
        self.destroyed.connect(lambda: _stop_servers(servers))
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._check_server)

    @property
    def server(self) -> SharedServer | None:
        return next(iter(self._servers), None)

    def start_sharing(self, directory: str, *, include_work: bool, accept_uploads: bool) -> None:
        """Share `directory`, instead of any other."""
        self.stop_sharing()
        servers = self._servers

        def start_server(task: Task) -> None:
            server = SharedServer(
                directory, include_work=include_work, accept_uploads=accept_uploads
            )
            servers.append(server)
            if task.cancel_event.is_set():
                servers.remove(server)
                server.stop()
                raise TaskCancelledError

        self._timer.start()
        self._notifications.start_task(
            f"Sharing {get_location_name(directory)}",
            start_server,
            lambda _: self.changed.emit(),
            key=self,
            on_cancel=self.stop_sharing,
        )

    def stop_sharing(self) -> None:
        self._notifications.stop_task(self)
        self._timer.stop()
        _stop_servers(self._servers)
        self.changed.emit()

    def _check_server(self) -> None:
        if (server := self.server) and not server.is_running:
            self.stop_sharing()
            text = f"{get_location_name(server.directory)} is no longer shared: its server stopped."
            self._notifications.show_message(self, text, is_error=True)


def _stop_servers(servers: list[SharedServer]) -> None:
    while servers:
        servers.pop().stop()
