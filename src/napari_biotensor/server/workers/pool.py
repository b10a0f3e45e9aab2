"""A pool of worker processes, in which a crash or a hang affects only one call."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Condition
from typing import Any, NamedTuple, TypeVar, cast

import psutil

from napari_biotensor.errors import ServerUnavailableError
from napari_biotensor.system.thread_pool import run_in_background

T = TypeVar("T")

# The number of workers that start without delay. More would only compete for the cores.
PARALLEL_WORKER_COUNT = min(os.cpu_count() or 1, 8)
_MAX_WORKER_COUNT = PARALLEL_WORKER_COUNT + 8
# If no worker becomes idle within this time, they may be hanging, and another one is started.
_ACQUIRE_TIMEOUT = 1.0
_IDLE_TIMEOUT = 30.0
_MONITOR_INTERVAL = 0.2
# The time after its total limit at which a worker ends itself.
_LIFETIME_MARGIN = 5.0
_PIPE_BYTES = 2**20


class TimeLimits(NamedTuple):
    """The seconds that a call may take without any input or output, and in total."""

    stalled: float
    total: float


class WorkerCrashError(Exception):
    """A worker exited during a call. The message is the signal's name or the exit status."""


class WorkerTimeoutError(Exception):
    """A worker was killed, because its call exceeded a time limit."""


class _Worker:
    def __init__(self) -> None:
        # Not `multiprocessing`, which imports the parent's main module and needs a writable disk.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        _enlarge_pipe(self._process)
        self.release_time = 0.0
        self._limits = TimeLimits(0, 0)
        self._start_time = self._progress_time = 0.0
        self._io_state: object = None
        self._has_timed_out = False

    def start_timer(self, limits: TimeLimits) -> None:
        self._limits = limits
        self._start_time = self._progress_time = time.monotonic()

    def run_call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return the worker's reply."""
        process = self._process
        assert process.stdin and process.stdout
        call = function, arguments, self._limits.total + _LIFETIME_MARGIN
        try:
            pickle.dump(call, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
        if self._has_timed_out:
            raise WorkerTimeoutError
        code = process.returncode
        raise WorkerCrashError(signal.Signals(-code).name if code < 0 else f"exit status {code}")

    def enforce_limits(self) -> None:
        now = time.monotonic()
        with suppress(psutil.Error):
            io_state = _read_io_state(psutil.Process(self._process.pid))
            if io_state != self._io_state:
                self._io_state, self._progress_time = io_state, now
        limits = self._limits
        if now > min(self._progress_time + limits.stalled, self._start_time + limits.total):
            self._has_timed_out = True
            self.kill()

    @property
    def is_usable(self) -> bool:
        return not self._has_timed_out and self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        # Closing its standard input fails if a call is still buffered.
        with suppress(OSError), self._process:
            self.kill()


class WorkerPool:
    """Starts workers on demand. Idle ones exit after a while, except the most recently used."""

    def __init__(self) -> None:
        self._condition = Condition()
        self._idle_workers: list[_Worker] = []
        self._busy_workers: set[_Worker] = set()
        self._is_monitoring = False
        self._is_closed = False

    def run_call(self, limits: TimeLimits, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)` from a worker. All three must be picklable.

        A crash is retried once, because an earlier call or a lack of memory may have caused it.
        """
        try:
            return self._run_call_once(limits, function, arguments, needs_new_worker=False)
        except WorkerCrashError:
            return self._run_call_once(limits, function, arguments, needs_new_worker=True)

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            for worker in self._busy_workers:
                worker.kill()
            while self._idle_workers:
                self._idle_workers.pop().close()

    def _run_call_once(
        self,
        limits: TimeLimits,
        function: Callable[..., T],
        arguments: tuple[Any, ...],
        *,
        needs_new_worker: bool,
    ) -> T:
        worker = self._acquire_worker(limits, needs_new_worker=needs_new_worker)
        try:
            result, error = worker.run_call(function, arguments)
        finally:
            self._release_worker(worker)
        if error:
            raise error
        return cast(T, result)

    def _acquire_worker(self, limits: TimeLimits, *, needs_new_worker: bool) -> _Worker:
        with self._condition:
            self._condition.wait_for(
                lambda: self._idle_workers or len(self._busy_workers) < PARALLEL_WORKER_COUNT,
                _ACQUIRE_TIMEOUT,
            )
            self._condition.wait_for(lambda: len(self._busy_workers) < _MAX_WORKER_COUNT)
            self._check_open()
            can_reuse = self._idle_workers and not needs_new_worker
            worker = self._idle_workers.pop() if can_reuse else _Worker()
            worker.start_timer(limits)
            self._busy_workers.add(worker)
            if not self._is_monitoring:
                self._is_monitoring = True
                run_in_background(self._monitor_workers)
            return worker

    def _release_worker(self, worker: _Worker) -> None:
        with self._condition:
            self._busy_workers.remove(worker)
            self._condition.notify_all()
            if worker.is_usable and not self._is_closed:
                worker.release_time = time.monotonic()
                self._idle_workers.append(worker)
            else:
                worker.close()
            self._check_open()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ServerUnavailableError("The server is stopping.")

    def _monitor_workers(self) -> None:
        while True:
            time.sleep(_MONITOR_INTERVAL)
            with self._condition:
                for worker in self._busy_workers:
                    worker.enforce_limits()
                idle_workers, cutoff_time = self._idle_workers, time.monotonic() - _IDLE_TIMEOUT
                while len(idle_workers) > 1 and idle_workers[0].release_time < cutoff_time:
                    idle_workers.pop(0).close()
                if not self._busy_workers and len(idle_workers) <= 1:
                    self._is_monitoring = False
                    return


def _enlarge_pipe(process: subprocess.Popen[bytes]) -> None:
    """Let pixels pass in fewer system calls. `Popen(pipesize=...)` fails above the user's quota."""
    if sys.platform == "linux" and process.stdout:
        import fcntl

        with suppress(PermissionError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _read_io_state(process: psutil.Process) -> object:
    """Return a value that changes while `process` reads files."""
    if hasattr(process, "io_counters"):
        return process.io_counters()
    return process.num_ctx_switches().voluntary  # macOS has no such counters.
