"""A cancellable background task that can report progress and prompt the user.

This module does not import Qt. A task describes its state as a `Notification`, and receives
the function that posts callbacks to the GUI thread.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any, Literal

from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.errors import BiotensorError
from napari_biotensor.system.thread_pool import run_in_background

Callback = Callable[[], object]

_MIN_PROGRESS_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Notification:
    """A progress report, question, error or message that the dock displays."""

    text: str
    severity: Literal["busy", "question", "error", "info"] = "info"
    # Callbacks by button label. The Enter key presses the first button.
    buttons: dict[str, Callback] = field(default_factory=dict)
    # The progress of a "busy" notification, or None while it is unknown.
    fraction: float | None = None
    # Labels for a text field and a check box, and the values that the user has entered.
    input_label: str = ""
    is_input_secret: bool = True
    checkbox_label: str = ""
    input_text: str = field(default="", repr=False)
    is_checked: bool = False


class TaskCancelledError(Exception):
    """Raised inside the function of a cancelled task, to unwind its stack."""


class Task:
    """Calls `function(task)` in a worker thread, then `on_success(result)` in the GUI thread."""

    def __init__(
        self,
        title: str,
        function: Callable[["Task"], Any],
        on_success: Callable[[Any], object],
        set_notification: Callable[[Notification | None], None],
        post_to_gui: Callable[[Callback], None],
        on_cancel: Callback | None = None,
    ) -> None:
        self.title = title
        self.cancel_event = Event()
        self._function = function
        self._on_success = on_success
        self._on_cancel = on_cancel
        self._set_notification = set_notification
        self._post_to_gui = post_to_gui
        self._answer_event = Event()
        # Set when `function` exits, prompts the user or sleeps.
        self._idle_event = Event()
        # Holds the result from the return of `function` until it is consumed.
        self._results: list[Any] = []
        self._last_progress_time = 0.0

    def start(self) -> "Task":
        """Start the task, or restart it after a failure."""
        self._idle_event.clear()
        self._set_notification(self._build_busy_notification(f"{self.title}…", None))
        run_in_background(self._run_function)
        return self

    def stop(self) -> None:
        """End the task and remove its notification, without calling `on_cancel`."""
        if not self.cancel_event.is_set():
            self.cancel_event.set()
            self._answer_event.set()
            self._set_notification(None)

    def cancel(self) -> None:
        """Stop the task, and call `on_cancel`."""
        self.stop()
        if self._on_cancel:
            self._on_cancel()

    def take_result(self, timeout: float) -> Any:
        """Wait up to `timeout` seconds, and return the result instead of calling `on_success`.

        Return None if the task has no result by then, or if it prompts, sleeps or fails first.
        """
        self._idle_event.wait(timeout)
        if not self._results:
            return None
        self.stop()
        return self._results.pop()

    def wait_until_idle(self) -> None:
        """Block until the task's function has exited, prompted the user or slept."""
        self._idle_event.wait()

    # The public methods below are called by `function`, in the worker thread.

    def ask_confirmation(self, text: str, accept_label: str) -> bool:
        """Prompt the user, and return whether they accepted."""
        try:
            return bool(self.ask_user(text, accept_label))
        except TaskCancelledError:
            return False

    def show_progress(self, text: str, fraction: float | None = None) -> None:
        """Update the notification, at a limited rate."""
        if time.monotonic() - self._last_progress_time > _MIN_PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            notification = self._build_busy_notification(text, fraction)
            self._post_unless_cancelled(partial(self._set_notification, notification))

    # The public methods below also raise TaskCancelledError if the task is cancelled.

    def report_progress(self, text: str, fraction: float | None = None) -> None:
        """Check for cancellation, then update the notification."""
        self.raise_if_cancelled()
        self.show_progress(text, fraction)

    def report_bytes(self, completed_bytes: int, total_bytes: int) -> None:
        """Report the progress of a transfer."""
        self.report_progress(
            f"{self.title}: {format_bytes(completed_bytes)} of {format_bytes(total_bytes)}",
            completed_bytes / max(total_bytes, 1),
        )

    def ask_user(self, text: str, accept_label: str, **fields: Any) -> Notification:
        """Block until the user accepts, and return the notification with the entered values.

        `fields` are additional arguments for `Notification`.
        """
        buttons: dict[str, Callback] = {accept_label: self._answer_event.set, "Cancel": self.cancel}
        question = Notification(text, "question", buttons, **fields)
        self._answer_event.clear()
        self.raise_if_cancelled()
        self._post_unless_cancelled(partial(self._set_notification, question))
        self._idle_event.set()
        self._answer_event.wait()
        self._last_progress_time = 0.0
        self.report_progress(f"{self.title}…")
        return question

    def sleep_unless_cancelled(self, seconds: float) -> None:
        self._idle_event.set()
        self.cancel_event.wait(seconds)
        self.raise_if_cancelled()

    def raise_if_cancelled(self) -> None:
        if self.cancel_event.is_set():
            raise TaskCancelledError

    def _run_function(self) -> None:
        try:
            self._results.append(self._function(self))
            self._post_unless_cancelled(self._deliver_result)
        except TaskCancelledError:
            pass
        except Exception as error:  # noqa: BLE001 - shown to the user, with Retry.
            self._post_unless_cancelled(partial(self._show_failure, format_error(error)))
        finally:
            self._idle_event.set()

    def _deliver_result(self) -> None:
        self.stop()
        try:
            self._on_success(self._results.pop())
        except BiotensorError as error:
            dismiss = partial(self._set_notification, None)
            self._set_notification(Notification(str(error), "error", {"Dismiss": dismiss}))

    def _show_failure(self, text: str) -> None:
        self._set_notification(
            Notification(text, "error", {"Retry": self.start, "Dismiss": self.cancel})
        )

    def _build_busy_notification(self, text: str, fraction: float | None) -> Notification:
        return Notification(text, "busy", {"Cancel": self.cancel}, fraction)

    def _post_unless_cancelled(self, callback: Callback) -> None:
        def call_unless_cancelled() -> None:
            if not self.cancel_event.is_set():
                callback()

        if not self.cancel_event.is_set():
            self._post_to_gui(call_unless_cancelled)


def format_error(error: Exception) -> str:
    """Return the message for the user. Log any error other than `BiotensorError`, as a bug."""
    if isinstance(error, BiotensorError):
        return str(error)
    logger.error("Unexpected error", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"
