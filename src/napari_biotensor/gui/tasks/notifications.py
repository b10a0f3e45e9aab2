"""The tasks and notifications of one viewer, which the dock displays."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.gui.tasks.task import Callback, Notification, Task
from napari_biotensor.gui.tasks.task_runner import TaskRunner

_CONFIRMATION_TIMEOUT_MS = 8000


class NotificationCenter(QObject):
    """Holds at most one notification and one task for each key."""

    changed = Signal()

    def __init__(self, runner: TaskRunner, parent: QObject) -> None:
        super().__init__(parent)
        self.notifications: dict[Hashable, Notification] = {}
        self._runner = runner
        self._tasks: dict[Hashable, Task] = {}

    def start_task(
        self,
        title: str,
        function: Callable[[Task], Any],
        on_success: Callable[[Any], object],
        *,
        key: Hashable = None,
        on_cancel: Callback | None = None,
    ) -> Task:
        """Start a task, which replaces any running task with the same `key`."""
        key = key or object()
        self.stop_task(key)
        self._tasks[key] = Task(
            title,
            function,
            on_success,
            partial(self.set_notification, key),
            self._runner.post_to_gui,
            on_cancel,
        )
        return self._tasks[key].start()

    def is_busy(self, key: Hashable) -> bool:
        return key in self.notifications and self.notifications[key].severity == "busy"

    def stop_task(self, key: Hashable) -> None:
        if task := self._tasks.get(key):
            task.stop()

    def show_message(
        self,
        key: Hashable,
        text: str,
        *,
        is_error: bool = False,
        buttons: dict[str, Callback] | None = None,
    ) -> None:
        """Show `text` with `buttons` and a Dismiss button."""
        dismiss = partial(self.set_notification, key, None)
        buttons = {**(buttons or {}), "Dismiss": dismiss}
        self.set_notification(key, Notification(text, "error" if is_error else "info", buttons))

    def show_confirmation(self, key: Hashable, text: str) -> None:
        """Show a success message, which expires after a few seconds."""
        self.show_message(key, text)
        timer = QTimer(self, singleShot=True, interval=_CONFIRMATION_TIMEOUT_MS)
        timer.timeout.connect(partial(self._expire_notification, key, self.notifications[key]))
        timer.timeout.connect(timer.deleteLater)
        timer.start()

    def set_notification(self, key: Hashable, notification: Notification | None) -> None:
        """Set the notification for `key`, or remove it if `notification` is None."""
        if notification:
            self.notifications[key] = notification
        else:
            self._tasks.pop(key, None)
            if self.notifications.pop(key, None) is None:
                return
        self.changed.emit()

    def close(self) -> None:
        """Stop all tasks, and remove all notifications."""
        for key in list(self._tasks):
            self.stop_task(key)
        self.notifications.clear()

    def _expire_notification(self, key: Hashable, notification: Notification) -> None:
        if self.notifications.get(key) is notification:
            self.set_notification(key, None)
