"""Calls to a server that is unresponsive, incompatible, killed or suspended."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.client.transport import connection
from tests.support import images, servers
from tests.support.upstream import UpstreamServer

PIXELS = images.make_noise((700, 900))
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")


def test_connect_times_out_on_an_unresponsive_port():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(bt.ServerUnavailableError),
    ):
        bt.connect(f"127.0.0.1:{listener.getsockname()[1]}", timeout=0.5)


def test_protocol_1_and_other_flight_servers_are_rejected():
    with (
        UpstreamServer(protocol=1) as old_server,
        pytest.raises(bt.IncompatibleServerError, match="upgrade"),
    ):
        bt.connect(old_server.url)
    other_server = flight.FlightServerBase("grpc://127.0.0.1:0")
    with other_server, pytest.raises(bt.IncompatibleServerError, match="not a tensor server"):
        bt.connect(f"127.0.0.1:{other_server.port}")


def test_array_is_readable_again_after_a_server_restart(plane, tmp_path):
    directory, pixels = plane
    with servers.ServerProcess(directory, "--state-dir", tmp_path / "state") as server:
        client = bt.connect(server.url)
        array = client.open(client.tensors()[0].array_id)
        np.asarray(array[:9, :9])
        server.kill()
        with pytest.raises(bt.ServerUnavailableError):
            np.asarray(array)
        server.start()
        np.testing.assert_array_equal(array, pixels)


@pytest.fixture(scope="module")
def shared_process(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suspended")
    store = images.write_ome_zarr(directory / "a.zarr", PIXELS, "yx", chunks=(400, 400))
    with servers.ServerProcess(store, "--state-dir", directory / "state") as server:
        yield server


@pytest.fixture
def suspendable_server(shared_process):
    """A server process of `PIXELS`, which is resumed after the test."""
    yield shared_process
    psutil.Process(shared_process.process.pid).resume()


@requires_posix
def test_read_times_out_on_a_suspended_server_and_succeeds_after_resume(suspendable_server):
    server = suspendable_server
    client = bt.connect(server.url)
    array_id = client.tensors()[0].array_id
    array = client.open(array_id)
    psutil.Process(server.process.pid).suspend()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client.connection, "timeout", 1)
        with pytest.raises(bt.ServerUnavailableError, match="did not answer"):
            np.asarray(array)
        patch.setattr(client.connection, "timeout", 0.2)
        patch.setattr(connection, "_LIVENESS_CHECK_DELAY", 0)
        with pytest.raises(bt.ServerUnavailableError, match="did not answer within 0 s"):
            client.rois(array_id)
    psutil.Process(server.process.pid).resume()
    np.testing.assert_array_equal(array, PIXELS)


BLOCKED_READ_SCRIPT = """
import signal, sys, numpy, napari_biotensor as bt
# A shell starts a background job with Ctrl+C ignored, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
array = bt.open(sys.argv[1], timeout=600)
print(flush=True)
sys.stdin.readline()
try:
    print(flush=True)
    numpy.asarray(array)
except KeyboardInterrupt:
    sys.exit(7)
"""


@requires_posix
def test_sigint_interrupts_a_read_from_a_suspended_server(suspendable_server):
    server = suspendable_server
    client = bt.connect(server.url)
    link = client.describe(client.tensors()[0].array_id).link
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BLOCKED_READ_SCRIPT, link], **pipes) as process:
        process.stdout.readline()
        psutil.Process(server.process.pid).suspend()
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        servers.wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(8) == 7
        finally:
            process.kill()
