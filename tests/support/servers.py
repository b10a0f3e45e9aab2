"""Servers on loopback: the bundled server, in process or as a subprocess, and an HTTP server."""

import os
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import psutil

import napari_biotensor as bt
from napari_biotensor.protocol.links import parse_link
from napari_biotensor.server.flight.server import TensorServer
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.system.server_registry import register_server

TOKEN = "a-token-for-tests"


@dataclass
class RunningServer:
    """An in-process server, whose internals a test can access, and a client connected to it."""

    server: TensorServer
    client: bt.Client

    @property
    def url(self):
        return self.client.url

    def get_array_id(self, search=""):
        """Return the array id of the first tensor that matches `search`."""
        return self.client.tensors(search)[0].array_id

    def get_link(self, search=""):
        """Return the link to the first tensor that matches `search`."""
        return str(self.client.connection.link.with_array_id(self.get_array_id(search)))


@contextmanager
def run_server(*locations, state_directory, token=TOKEN, register_token=True, **options):
    """Run a server in this process, and yield a `RunningServer` after its first scan.

    With `register_token`, a server record is written, from which
    clients get the token as they do for `napari-biotensor serve`.
    """
    server = TensorServer(
        ServerSettings(tuple(map(os.fspath, locations)), state_directory, token=token, **options)
    )
    link = replace(server.link, host="127.0.0.1")
    record_file = None
    if token and register_token:
        record_file = register_server(link.host, link.port, token, server.fingerprint)
    try:
        server.services.watcher.first_scan_done.wait()
        yield RunningServer(server, bt.connect(link, token, tls_fingerprint=server.fingerprint))
    finally:
        if record_file:
            record_file.unlink(missing_ok=True)
        server.close()


def wait_until(condition, timeout=20):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} seconds"
        time.sleep(0.02)
    return value


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_process(pid):
    """Send SIGKILL to the child process `pid`, and wait for its exit without reaping it."""
    process = psutil.Process(pid)
    process.kill()

    def has_closed_sockets():
        try:
            # The sockets of a process close only after its last thread has exited.
            return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        except psutil.NoSuchProcess:
            return True

    wait_until(has_closed_sockets)


def build_command(*arguments):
    """Return the command line that runs `napari-biotensor` with `arguments`."""
    return [sys.executable, "-m", "napari_biotensor.cli", *map(str, arguments)]


class ServerProcess:
    """A `napari-biotensor serve` subprocess, which can be killed and restarted on the same port."""

    def __init__(self, *arguments, **popen_options):
        self._arguments = arguments
        self._popen_options = popen_options
        self.port = 0
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            build_command("serve", *self._arguments, "--port", self.port),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **self._popen_options,
        )
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.communicate()[1]
        self.port = parse_link(self.url).port

    def kill(self):
        """Kill the process, and return its stderr output."""
        self.process.kill()
        return "" if self.process.stderr.closed else self.process.communicate()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def serve_http(directory, *, has_etags=True):
    """Serve a directory on loopback. Yield the URL, and a list of each request's headers."""
    request_headers = []

    class RecordingFileHandler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            request_headers.append(self.headers)

        def end_headers(self):
            path = Path(self.translate_path(self.path))
            if has_etags:  # S3 responses always have an ETag.
                content = path.read_bytes() if path.is_file() else b""
                self.send_header("ETag", f'"{zlib.crc32(content)}"')
            super().end_headers()

    handler = partial(RecordingFileHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", request_headers
        finally:
            server.shutdown()
