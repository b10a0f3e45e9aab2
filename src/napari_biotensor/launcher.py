"""The bundled server as a child process that exits with its parent."""

import atexit
import json
import logging
import math
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import RLock, Timer
from typing import IO, Self

from psygnal import Signal

from napari_biotensor.client.api import Client
from napari_biotensor.client.context import ClientContext
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.errors import ServerUnavailableError
from napari_biotensor.protocol.links import DEFAULT_PORT, FINGERPRINT_OPTION, Link, parse_link
from napari_biotensor.protocol.locations import LOCATIONS_VARIABLE
from napari_biotensor.system.directories import get_cache_directory
from napari_biotensor.system.server_registry import remember_child_server
from napari_biotensor.system.thread_pool import run_in_background

_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 3.0
# A killed process closes its connections shortly before its exit can be observed.
_EXIT_TIMEOUT = 1.0
# The seconds before each consecutive restart. The last one repeats.
_RESTART_DELAYS = (0, 0, 2, 5, 15, 30, 60)
# After running for this long, a server's next exit counts as its first.
_STABLE_UPTIME = 60.0

logger = logging.getLogger(__name__)


class Server:
    """A personal server in a child process, returned by `serve`.

    It listens on loopback, accepts uploads, and lets clients add paths. As a context manager,
    it stops on exit.

    Attributes
    ----------
    url : str
        The server's address, for `connect`.
    """

    def __init__(
        self,
        locations: Sequence[str | os.PathLike[str]] = (),
        port: int = 0,
        added_roots_file: Path | None = None,
    ) -> None:
        # -P keeps the working directory, which can contain anything, off the module path.
        command = [
            sys.executable,
            "-P",
            "-m",
            "napari_biotensor.cli",
            "serve",
            *self._list_options(),
        ]
        if added_roots_file:
            command += ["--added-roots-file", str(added_roots_file)]
        self._parent_pid = os.getpid()
        self._process = subprocess.Popen(
            [*command, "--port", str(port)],
            # Other users can read a command line, and the URL of a store can have credentials.
            env=os.environ
            | {LOCATIONS_VARIABLE: json.dumps([os.fspath(path) for path in locations])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        # This reference also keeps the server of `serve(...).url` running.
        atexit.register(self.stop)
        self.url = self._wait_for_url()
        self.link = parse_link(self.url)
        # The server cannot write its record if the disk is full, so it also sends its token.
        assert self._process.stdout
        self._token, self._fingerprint = (
            self._process.stdout.readline().decode().strip() for _ in range(2)
        )
        if self._token and not self.link.tls:
            remember_child_server(self.link.host, self.link.port, self._token, self.pid)

    @property
    def pid(self) -> int:
        """Process id of the server."""
        return self._process.pid

    @property
    def is_running(self) -> bool:
        """Whether the process has not exited."""
        return self._process.poll() is None

    @property
    def token(self) -> str | None:
        """The token, which other client libraries need; None once the server has stopped."""
        return self._token if self.is_running else None

    def wait_for_exit(self, timeout: float) -> None:
        """Wait until the process has exited.

        Parameters
        ----------
        timeout : float
            Return after this many seconds, even if it is still running.
        """
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)

    def stop(self) -> None:
        """Stop the server. Uploads and annotations that it has acknowledged are kept."""
        atexit.unregister(self.stop)
        if os.getpid() != self._parent_pid:  # A forked child is exiting.
            return
        with self._process as process:
            # Windows has no graceful signal, so the server exits at the end of its input.
            assert process.stdin is not None
            process.stdin.close()
            self.wait_for_exit(_STOP_TIMEOUT)
            process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Server({self.url!r})"

    def _list_options(self) -> list[str]:
        return ["--personal"]

    def _wait_for_url(self) -> str:
        process = self._process
        assert process.stdout and process.stderr
        kill_timer = Timer(_START_TIMEOUT, process.kill)
        kill_timer.start()
        try:
            if url := process.stdout.readline().decode().strip():
                # `_forward_log` owns the pipe from here on.
                run_in_background(partial(_forward_log, process.stderr))
                process.stderr = None
                return url
            last_error_line = process.stderr.read().decode(errors="replace").splitlines()[-1:]
        finally:
            kill_timer.cancel()
        self.stop()
        raise ServerUnavailableError(
            " ".join(["The bundled server did not start.", *last_error_line])
        )


class SharedServer(Server):
    """A server of one directory for other machines, over TLS, in a child process."""

    def __init__(self, directory: str, *, include_work: bool, accept_uploads: bool) -> None:
        self.directory = directory
        self.accepts_uploads = accept_uploads
        self._include_work = include_work
        # The usual port keeps colleagues' links valid from one day to the next.
        super().__init__([directory], DEFAULT_PORT if _is_port_free(DEFAULT_PORT) else 0)

    @property
    def invitation(self) -> str:
        """The address with the certificate's fingerprint. It does not contain the token."""
        return f"{self.url}?{FINGERPRINT_OPTION}={self._fingerprint}"

    def _list_options(self) -> list[str]:
        flags = {"--writable": self.accepts_uploads, "--copy-personal-work": self._include_work}
        return ["--exit-with-parent", "--host", "0.0.0.0", *filter(flags.get, flags)]


class SupervisedServer:
    """A server that starts on first use, and restarts with its added paths after a crash."""

    # Emitted in any thread, with a message for the user.
    exited = Signal(str)

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._lock = RLock()
        self._client: Client | None = None
        self._added_roots_file: Path | None = None
        self._exit_count = 0
        self._start_time = 0.0
        # None unless the current process is known to have exited.
        self._restart_time: float | None = None
        # The current process; None while stopped.
        self.server: Server | None = None

    def get_client(self) -> Client:
        """Return a client, after starting or restarting the server if necessary."""
        with self._lock:
            if self.server is None:
                file_name = f"{secrets.token_hex(8)}.json"
                self._added_roots_file = get_cache_directory() / "added" / file_name
                self._client = Client(Connection(self._start_process(port=0), self._context))
            self.ensure_running(after_failure=False)
            assert self._client
            return self._client

    def owns_link(self, link: Link) -> bool:
        """Return whether `link` has a current or earlier address of this server."""
        return self._context.supervisors.get(link.with_array_id("")) is self

    def ensure_running(self, *, after_failure: bool) -> Link | None:
        """Implement `ServerSupervisor`."""
        if after_failure and (server := self.server):
            server.wait_for_exit(_EXIT_TIMEOUT)
        with self._lock:
            if (server := self.server) is None:
                return None
            if server.is_running:
                return server.link
            if self._restart_time is None:
                self._restart_time = time.monotonic() + self._report_exit(server)
            if (delay := self._restart_time - time.monotonic()) > 0:
                raise ServerUnavailableError(
                    f"The bundled server keeps stopping: it restarts in {math.ceil(delay)} s.",
                    "restarting",
                )
            self._restart_time = None
            try:
                return self._start_process(server.link.port)
            except ServerUnavailableError:  # Another process may have taken the port.
                return self._start_process(port=0)

    def stop(self) -> None:
        """Stop the server and forget its paths. Only `get_client` starts it again."""
        with self._lock:
            server, self.server = self.server, None
            self._exit_count, self._restart_time = 0, None
            for link in list(filter(self.owns_link, self._context.supervisors)):
                del self._context.supervisors[link]
            if server and self._added_roots_file:
                server.stop()
                with suppress(OSError):
                    self._added_roots_file.unlink()

    def _report_exit(self, server: Server) -> float:
        """Release the exited `server`, tell the user, and return the delay before the restart."""
        server.stop()
        was_stable = time.monotonic() - self._start_time > _STABLE_UPTIME
        self._exit_count = 1 if was_stable else self._exit_count + 1
        delay = _RESTART_DELAYS[min(self._exit_count, len(_RESTART_DELAYS)) - 1]
        repetition = f" {self._exit_count} times in a row" if self._exit_count > 1 else ""
        message = (
            f"The bundled server has stopped unexpectedly{repetition}, and restarts "
            f"{f'in {delay} s' if delay else 'now'}. Stored labels and annotations are safe."
        )
        logger.warning(message)
        self.exited.emit(message)
        return delay

    def _start_process(self, port: int) -> Link:
        self._start_time = time.monotonic()
        self.server = Server((), port, self._added_roots_file)
        link = self.server.link
        for alias in (link, replace(link, host="localhost")):
            self._context.supervisors[alias] = self
        return link


def serve(*locations: str | os.PathLike[str], port: int = 0) -> Server:
    """Serve images from a child process, until `Server.stop` or the exit of this process.

    Parameters
    ----------
    *locations : str or path-like
        Files, directories, and ``http(s)://`` or ``s3://`` addresses of OME-Zarr stores.
    port : int, default 0
        The loopback port. 0 selects a free one.

    Returns
    -------
    Server

    Raises
    ------
    ServerUnavailableError
        If the server cannot start, for example because a path does not exist.
    """
    return Server(locations, port)


def _is_port_free(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError:
        return False
    return True


def _forward_log(stream: IO[bytes]) -> None:
    with stream:
        for line in stream:
            logger.warning("Bundled server: %s", line.decode(errors="replace").rstrip())
