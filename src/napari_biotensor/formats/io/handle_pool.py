"""A bounded pool of open file handles, which are closed after an idle timeout."""

import atexit
import os
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import Lock, Timer
from typing import NamedTuple, Protocol, TypeVar, cast

MAX_IDLE_HANDLES = 16
# The timeout is short because Windows cannot move or delete an open file.
IDLE_TIMEOUT_SECONDS = 5.0


class Closable(Protocol):
    """A file handle from any library."""

    def close(self) -> None: ...


Handle = TypeVar("Handle", bound=Closable)


class _IdleHandle(NamedTuple):
    key: Hashable
    handle: Closable
    release_time: float


_idle_handles: list[_IdleHandle] = []
_pool_lock = Lock()
_cleanup_timer: Timer | None = None


def get_file_signature(path: str) -> Hashable:
    """Return a value that changes when the file at `path` is modified or replaced."""
    stat = os.stat(path)
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@contextmanager
def acquire_handle(open_file: Callable[[str], Handle], path: str) -> Iterator[Handle]:
    """Yield a handle for exclusive use: an idle one from the pool, or `open_file(path)`.

    Use this with libraries for which opening a file is slow.
    """
    key = open_file, get_file_signature(path)
    with _pool_lock:
        indices = [index for index, idle in enumerate(_idle_handles) if idle.key == key]
        pooled_handle = _idle_handles.pop(indices[-1]).handle if indices else None
    handle = open_file(path) if pooled_handle is None else cast(Handle, pooled_handle)
    try:
        yield handle
    except BaseException:
        handle.close()
        raise
    with _pool_lock:
        _idle_handles.append(_IdleHandle(key, handle, time.monotonic()))
    close_idle_handles(IDLE_TIMEOUT_SECONDS)


@atexit.register
def close_idle_handles(timeout_seconds: float = 0.0) -> None:
    """Close handles that have been idle for `timeout_seconds`, or exceed `MAX_IDLE_HANDLES`."""
    global _cleanup_timer
    with _pool_lock:
        cutoff_time = time.monotonic() - timeout_seconds
        while _idle_handles and (
            len(_idle_handles) > MAX_IDLE_HANDLES or _idle_handles[0].release_time <= cutoff_time
        ):
            _idle_handles.pop(0).handle.close()
        if _idle_handles and _cleanup_timer is None:
            _cleanup_timer = Timer(IDLE_TIMEOUT_SECONDS, _run_scheduled_cleanup)
            _cleanup_timer.daemon = True
            _cleanup_timer.start()


def _run_scheduled_cleanup() -> None:
    global _cleanup_timer
    with _pool_lock:
        _cleanup_timer = None
    close_idle_handles(IDLE_TIMEOUT_SECONDS)
