"""Cancel an operation from another thread."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from threading import Lock


class CancellationToken:
    """A flag that runs callbacks when it is set."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._lock = Lock()

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` on cancellation, or now if that has happened."""
        with self._lock:
            self._callbacks.append(callback)
        if self.is_cancelled:
            self.cancel()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError
