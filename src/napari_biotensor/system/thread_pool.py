"""The thread pool that runs all background work.

Threads are reused, because starting one costs as much as a loopback call. Unlike those of
`ThreadPoolExecutor` they are daemons, so a call to a frozen server cannot block process exit.
"""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future
from concurrent.futures import wait as wait_for_futures
from functools import cache, partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_TIMEOUT = 5.0


class DaemonThreadPool(Executor):
    """An executor whose threads start on demand, up to `max_workers`, and exit when idle."""

    def __init__(self, name: str, max_workers: int | None = None) -> None:
        self._thread_name = f"biotensor-{name}"
        self._max_workers = max_workers
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = Lock()
        self._unfinished_futures: set[Future[Any]] = set()
        self._worker_count = 0

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule `function(*args, **kwargs)`."""
        future: Future[T] = Future()
        with self._lock:
            is_saturated = len(self._unfinished_futures) >= self._worker_count
            if is_saturated and self._worker_count != self._max_workers:
                Thread(target=self._run_worker, name=self._thread_name, daemon=True).start()
                self._worker_count += 1
            self._queue.put((future, partial(function, *args, **kwargs)))
            self._unfinished_futures.add(future)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Wait for the submitted calls. With `cancel_futures`, skip those that have not started."""
        with self._lock:
            futures = list(self._unfinished_futures)
        if cancel_futures:
            futures = [future for future in futures if not future.cancel()]
        if wait:
            wait_for_futures(futures)

    def _run_worker(self) -> None:
        while True:
            try:
                self._run_call(*self._queue.get(timeout=_IDLE_TIMEOUT))
            except Empty:
                with self._lock:
                    if self._worker_count > len(self._unfinished_futures):
                        self._worker_count -= 1
                        return

    def _run_call(self, future: Future[T], function: Callable[[], T]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                try:
                    result = function()
                except BaseException as error:  # noqa: BLE001 - `future.result()` raises it.
                    future.set_exception(error)
                else:
                    future.set_result(result)
        finally:
            with self._lock:
                self._unfinished_futures.discard(future)


def run_in_background(function: Callable[[], T]) -> Future[T]:
    """Start `function` immediately, in the process's unbounded pool."""
    return _get_default_pool(os.getpid()).submit(function)


@cache
def _get_default_pool(pid: int) -> DaemonThreadPool:
    # Keyed by `pid`, because a forked process has none of its parent's threads.
    return DaemonThreadPool("worker")
