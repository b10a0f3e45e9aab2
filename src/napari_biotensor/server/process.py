"""The lifecycle of a server process: start-up output, signal handling and shutdown."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import NoReturn

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.error_translation import remove_credentials
from napari_biotensor.protocol.links import Link
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.flight.auth import create_token, load_or_create_token
from napari_biotensor.server.flight.server import TensorServer
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.system.allocator import reduce_gc_frequency
from napari_biotensor.system.directories import get_fallback_directory
from napari_biotensor.system.server_registry import register_server
from napari_biotensor.system.thread_pool import run_in_background

_SHUTDOWN_TIMEOUT = 1.0
_PARENT_POLL_INTERVAL = 0.5
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}

logger = logging.getLogger(__name__)


class _CredentialFilter(logging.Formatter):
    """Formats a message and its traceback, in which a library may have quoted a store's URL."""

    def format(self, record: logging.LogRecord) -> str:
        return remove_credentials(super().format(record))


def load_default_token(state_directory: Path, *, personal: bool) -> tuple[str, Path | None]:
    """Return the token of `state_directory` and its file, even if the disk is full or read-only."""
    file = state_directory / "token"
    try:
        return load_or_create_token(file), file
    except OSError:
        if personal:  # Its parent receives the token through a pipe.
            return create_token(), None
        file = get_fallback_directory(create=True) / f"token-{state_directory.name}"
        return load_or_create_token(file), file


def check_locations_shareable(locations: Sequence[str]) -> None:
    """Raise `InvalidRequestError` if a location is the user's data directory, or inside it."""
    for root in map(ServedRoot.from_location, locations):
        if not root.private_directories:
            raise InvalidRequestError(
                f"{root.location} holds personal uploads or offline copies, which are never "
                "shared: export the image to another folder, and serve that."
            )


def run_server(
    settings: ServerSettings, token_file: Path | None, *, exit_with_parent: bool
) -> NoReturn:
    """Serve until SIGINT or SIGTERM, then exit the process.

    With `exit_with_parent`, ignore SIGINT, print the token and the fingerprint for the parent, and
    also exit when stdin closes or the parent exits.
    """
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(_CredentialFilter())
    logging.basicConfig(handlers=[log_handler])
    stop_event, parent_exit_event = Event(), Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    if exit_with_parent:
        # Ctrl+C in the parent's terminal is meant to interrupt only the parent.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        parent_pipe = _detach_stdin()
        run_in_background(lambda: _set_events_on_eof(parent_pipe, parent_exit_event, stop_event))
    parent_pid = os.getppid()
    reduce_gc_frequency()
    server = TensorServer(settings)
    record_files = _register_addresses(server, settings)
    link = replace(server.link, host=_get_advertised_host(settings))
    if exit_with_parent:
        print(link, settings.token or "", server.fingerprint or "", sep="\n", flush=True)
    else:
        _print_connection_details(link, server.fingerprint, token_file)
    # A process that the parent has forked holds stdin open, so the parent's pid is polled too.
    while not stop_event.wait(_PARENT_POLL_INTERVAL):
        if exit_with_parent and os.getppid() != parent_pid:
            parent_exit_event.set()
            break
    if parent_exit_event.is_set() and settings.added_roots_file:
        record_files.append(settings.added_roots_file)
    for file in record_files:
        with suppress(OSError):
            file.unlink()
    server.services.workers.close()
    # `close` waits for open streams. Exiting after the timeout loses no acknowledged write.
    wait([run_in_background(server.close)], _SHUTDOWN_TIMEOUT)
    os._exit(0)


def _get_advertised_host(settings: ServerSettings) -> str:
    if settings.host in _LOOPBACK_BY_WILDCARD:
        return socket.gethostname().lower()
    return settings.host


def _register_addresses(server: TensorServer, settings: ServerSettings) -> list[Path]:
    """Write the server records from which local clients get the token, and return their paths."""
    if not settings.token:
        return []
    local_host = _LOOPBACK_BY_WILDCARD.get(settings.host, settings.host)
    port = server.link.port
    try:
        return [
            register_server(local_host, port, settings.token, server.fingerprint, alias=alias)
            for alias in {local_host, _get_advertised_host(settings)}
        ]
    except OSError as error:
        logger.warning(
            "Other programs of this user need the token, which cannot be stored: %s", error
        )
        return []


def _print_connection_details(link: Link, fingerprint: str, token_file: Path | None) -> None:
    """Print the server's URL to stdout, and instructions for connecting to stderr."""
    print(link, flush=True)
    if fingerprint:
        print(
            f"Certificate fingerprint (SHA-256): {fingerprint}\n"
            "Give a colleague the address, this fingerprint and, privately, the token. They enter "
            "the address in the browser of napari-biotensor, or call\n"
            f'  napari_biotensor.connect("{link}", token, tls_fingerprint="{fingerprint}")',
            file=sys.stderr,
        )
    if token_file:
        print(f"The token is in {token_file}. Ctrl+C stops the server.", file=sys.stderr)
    sys.stderr.flush()


def _detach_stdin() -> int:
    """Return a private descriptor of standard input, which then is the null device.

    On Windows, a pending read blocks every other use of its pipe. Each library that is loaded and
    each child process that is started inspects standard input, and would hang.
    """
    descriptor = os.dup(0)
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    return descriptor


def _set_events_on_eof(descriptor: int, *events: Event) -> None:
    while os.read(descriptor, 1):
        pass
    for event in events:
        event.set()
