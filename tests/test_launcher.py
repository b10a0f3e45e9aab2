"""The bundled server as a child process: startup, exit, and restart after a crash."""

import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.protocol.links import Link, parse_link
from napari_biotensor.system.directories import get_data_directory
from tests.support import images, servers
from tests.support.servers import kill_process, wait_until


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    """A temporary data and cache directory, with the plugin's server stopped before and after."""
    get_default_services().local_server.stop()
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    yield
    get_default_services().local_server.stop()


def test_personal_servers_share_uploads(plane):
    directory, pixels = plane
    with bt.serve(directory) as server, bt.serve(directory) as other_server:
        client, other_client = bt.connect(server.url), bt.connect(other_server.url)
        info = client.upload(pixels > 2000, "mask", labels_of=client.tensors()[0].array_id)
        assert info.array_id in [tensor.array_id for tensor in other_client.tensors()]
        np.testing.assert_array_equal(other_client.open(info.array_id), pixels > 2000)
        assert server.token and server.token not in " ".join(psutil.Process(server.pid).cmdline())
    assert not server.is_running
    assert server.token is None


def test_startup_error_includes_the_cause(tmp_path):
    with pytest.raises(bt.ServerUnavailableError, match="no file or folder"):
        bt.serve(tmp_path / "missing")


def test_server_exits_and_unregisters_when_its_parent_is_killed():
    script = "import napari_biotensor as bt; print(bt.serve().pid, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        registry_directory = get_data_directory() / "running"
        server = psutil.Process(int(parent.stdout.readline()))
        assert list(registry_directory.iterdir())
        parent.kill()
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    assert not list(registry_directory.iterdir())


def test_supervised_server_restarts_with_added_paths_on_same_or_new_port(plane, tmp_path):
    directory, pixels = plane
    supervisor = get_default_services().local_server
    assert not supervisor.owns_link(Link("127.0.0.1"))
    client = supervisor.get_client()
    client.add_source(directory)
    client.add_source(images.write_ome_tiff(tmp_path / "removed.ome.tif", pixels, "YX"))
    client.remove_source("dnd://removed.ome.tif")
    (entry,) = client.tensors()
    link = client.describe(entry.array_id).link
    array = bt.open(link)
    other_client = bt.connect(link)
    np.testing.assert_array_equal(array[:9, :9], pixels[:9, :9])

    kill_process(supervisor.server.pid)
    np.testing.assert_array_equal(array, pixels)
    assert client.url == parse_link(link).server_url

    # With its port in use, the server restarts on another, and no client contacts the old port.
    get_default_context().chunk_cache.clear()
    kill_process(supervisor.server.pid)
    with socket.create_server(("127.0.0.1", parse_link(link).port)) as old_port_listener:
        assert other_client.tensors() == [entry]
        np.testing.assert_array_equal(array, pixels)
        np.testing.assert_array_equal(bt.open(link), pixels)
        old_port_listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            old_port_listener.accept()
    assert supervisor.get_client() is client
    assert client.describe(entry.array_id).link != link
    assert supervisor.owns_link(parse_link(link))
    assert supervisor.owns_link(client.connection.link)


def test_stopped_supervised_server_restarts_only_on_get_client(plane):
    directory, _ = plane
    supervisor = get_default_services().local_server
    client = supervisor.get_client()
    client.add_source(directory)
    supervisor.stop()
    with pytest.raises(bt.ServerUnavailableError):
        client.tensors()
    assert not supervisor.owns_link(client.connection.link)
    assert supervisor.get_client().tensors() == client.tensors() == []


def test_repeated_exits_are_shown_in_the_dock_and_delay_the_restart(window):
    supervisor = get_default_services().local_server
    window.enter_address("This computer")
    client = window.wait_until(lambda: window.dock.connection.client)
    for _ in range(2):
        kill_process(supervisor.server.pid)
        client.health()
    kill_process(supervisor.server.pid)
    with pytest.raises(bt.ServerUnavailableError, match="keeps stopping"):
        client.health()
    window.wait_for_notification("3 times in a row, and restarts in 2 s")
    window.wait_until(lambda: supervisor.server.is_running)


def test_address_of_a_store_is_not_on_the_command_line(plane):
    directory, pixels = plane
    with (
        servers.serve_http(directory) as (url, _),
        bt.serve(f"{url}/plane.zarr?signature=secret") as server,
    ):
        assert "secret" not in " ".join(psutil.Process(server.pid).cmdline())
        client = bt.connect(server.url)
        np.testing.assert_array_equal(client.open(client.tensors()[0].array_id), pixels)
