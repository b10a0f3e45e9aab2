"""Background requests that show no notification, and callbacks posted to the GUI thread."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, TypeVar

from qtpy.QtCore import QObject, Qt, Signal

from napari_biotensor.gui.tasks.task import Callback
from napari_biotensor.system.thread_pool import run_in_background

T = TypeVar("T")
_ResultCallback = Callable[[Any], object]


class _GuiThreadDispatcher(QObject):
    """Calls the callbacks that any thread emits, in the thread that created this object."""

    callback_posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.callback_posted.connect(self._run_callback, Qt.ConnectionType.QueuedConnection)

    def _run_callback(self, callback: Callback) -> None:
        callback()


# One instance for the process, so that no thread ever emits a signal of a deleted object.
_get_dispatcher = cache(_GuiThreadDispatcher)


class TaskRunner:
    """Runs requests by key. It must be created in the GUI thread."""

    def __init__(self) -> None:
        self._dispatcher = _get_dispatcher()
        # The future, `on_success` and `on_error` of the latest request for each key.
        self._requests: dict[Hashable, tuple[Future[Any], _ResultCallback, _ResultCallback]] = {}
        self._is_closed = False

    def __contains__(self, key: Hashable) -> bool:
        """Return whether a request with `key` is pending."""
        return key in self._requests

    def run_request(
        self,
        key: Hashable,
        function: Callable[[], T],
        on_success: Callable[[T], object],
        on_error: Callable[[Exception], object],
    ) -> None:
        """Call `function` in a worker thread, then `on_success` or `on_error` in the GUI thread.

        The result of an earlier request with the same `key` is discarded.
        """
        if not self._is_closed:
            future = run_in_background(function)
            self._requests[key] = future, on_success, on_error
            future.add_done_callback(
                lambda _: self.post_to_gui(partial(self._deliver_result, key, future))
            )

    def post_to_gui(self, callback: Callback) -> None:
        """Schedule `callback` in the GUI thread. Any thread may call this method."""

        def call_unless_closed() -> None:
            if not self._is_closed:
                callback()

        if not self._is_closed:
            self._dispatcher.callback_posted.emit(call_unless_closed)

    def discard_request(self, key: Hashable) -> None:
        """Ignore the result of the pending request with `key`, if there is one."""
        self._requests.pop(key, None)

    def close(self) -> None:
        """Discard all pending requests and callbacks, and ignore new ones."""
        self._is_closed = True
        self._requests.clear()

    def _deliver_result(self, key: Hashable, future: Future[Any]) -> None:
        if key in self._requests and self._requests[key][0] is future:
            _, on_success, on_error = self._requests.pop(key)
            if error := future.exception():
                on_error(error)
            else:
                on_success(future.result())
