"""A time limit for pure Python code that runs in the server's own process."""

import ctypes
import time
from collections.abc import Callable
from threading import Lock, get_ident
from typing import TypeVar

from napari_biotensor.system.thread_pool import run_in_background

T = TypeVar("T")

_MONITOR_INTERVAL = 0.25


class CallInterrupted(BaseException):
    """A call has exceeded its timeout. It is not an `Exception`, which libraries would catch."""


class CallInterrupter:
    """Raises `CallInterrupted` in threads whose call exceeds its timeout."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._deadlines_by_thread: dict[int, float] = {}
        self._is_monitoring = False

    def run_call(self, function: Callable[[], T], timeout: float) -> T:
        """Return `function()`, which must be safe to abandon at any point."""
        thread_id = get_ident()
        with self._lock:
            self._deadlines_by_thread[thread_id] = time.monotonic() + timeout
            if not self._is_monitoring:
                self._is_monitoring = True
                run_in_background(self._monitor_deadlines)
        try:
            return function()
        finally:
            with self._lock:
                if self._deadlines_by_thread.pop(thread_id, None) is None:
                    # An interruption that has not been delivered must not reach the caller later.
                    _set_async_exception(thread_id, None)

    def _monitor_deadlines(self) -> None:
        while True:
            time.sleep(_MONITOR_INTERVAL)
            with self._lock:
                for thread_id, deadline in list(self._deadlines_by_thread.items()):
                    if time.monotonic() > deadline:
                        del self._deadlines_by_thread[thread_id]
                        _set_async_exception(thread_id, ctypes.py_object(CallInterrupted))
                if not self._deadlines_by_thread:
                    self._is_monitoring = False
                    return


def _set_async_exception(thread_id: int, exception_type: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), exception_type)
