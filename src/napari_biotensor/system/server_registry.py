"""Records of the user's running servers, from which local clients read the token."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from psutil import STATUS_ZOMBIE

from napari_biotensor.system.directories import get_data_directory, get_fallback_directory
from napari_biotensor.system.json_files import read_json_record, write_json_record

_RECORD_FORMAT = 1


@dataclass(frozen=True)
class ServerRecord:
    """The address, credentials and process of a running server."""

    host: str
    port: int
    token: str = field(repr=False)
    pid: int
    start_time: float
    # SHA-256 fingerprint of the certificate; empty without TLS.
    fingerprint: str = ""

    def is_alive(self) -> bool:
        """Return whether the process is running. After it exits, any process can bind the port."""
        try:
            process = self._process
            return bool(process and process.is_running() and process.status() != STATUS_ZOMBIE)
        except psutil.Error:
            return False

    @cached_property
    def _process(self) -> psutil.Process | None:
        """The server process; None if another process has reused `pid`."""
        process = psutil.Process(self.pid)
        return process if abs(process.create_time() - self.start_time) < 2 else None


# By host and port: the servers that this process has started.
_child_records: dict[tuple[str, int], ServerRecord] = {}


def remember_child_server(host: str, port: int, token: str, pid: int) -> None:
    """Make a server known to this process, whether or not it could write its record."""
    with suppress(psutil.NoSuchProcess):
        start_time = psutil.Process(pid).create_time()
        _child_records[host, port] = ServerRecord(host, port, token, pid, start_time)


def register_server(
    host: str, port: int, token: str, fingerprint: str = "", *, alias: str = ""
) -> Path:
    """Write the record of this process's server, and return its path.

    Clients look the record up by the host name `alias`, or by `host` if `alias` is empty.
    """
    fields = {
        "host": host,
        "port": port,
        "token": token,
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
        "fingerprint": fingerprint,
    }
    try:
        path = _get_record_path(get_data_directory(), alias or host, port)
        write_json_record(path, _RECORD_FORMAT, fields)
    except OSError:
        path = _get_record_path(get_fallback_directory(create=True), alias or host, port)
        write_json_record(path, _RECORD_FORMAT, fields)
    return path


def find_server_record(host: str, port: int) -> ServerRecord | None:
    """Return the record of this user's running server at `host` and `port`, or None."""
    host = "127.0.0.1" if host == "localhost" else host
    if (record := _child_records.get((host, port))) and record.is_alive():
        return record
    for get_directory in (get_data_directory, get_fallback_directory):
        with suppress(OSError, ValueError):
            path = _get_record_path(get_directory(), host, port)
            if (record := read_json_record(path, _RECORD_FORMAT, _parse_server_record)).is_alive():
                return record
    return None


def _parse_server_record(fields: dict[str, Any]) -> ServerRecord:
    keys = ("host", "port", "token", "pid", "started", "fingerprint")
    return ServerRecord(*(fields[key] for key in keys))


def _get_record_path(directory: Path, host: str, port: int) -> Path:
    # Machines often share a home directory, but a process id is valid on only one of them.
    file_name = f"{platform.node()}-{host.replace(':', '_')}-{port}.json"
    return directory / "running" / file_name
