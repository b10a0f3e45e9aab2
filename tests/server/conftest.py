"""Fixtures of the server tests."""

import pytest

from napari_biotensor.server.discovery import scanner, watcher
from tests.support import images, servers


@pytest.fixture
def short_scan_intervals(monkeypatch):
    """Make servers notice changed files five times as soon."""
    for name in ("_TICK_INTERVAL", "_FULL_SCAN_INTERVAL", "_CHECK_INTERVAL", "_BACKOFF_FACTOR"):
        monkeypatch.setattr(watcher, name, getattr(watcher, name) / 5)
    monkeypatch.setattr(scanner, "_DEBOUNCE_INTERVAL_NS", scanner._DEBOUNCE_INTERVAL_NS // 5)


@pytest.fixture(scope="module")
def writable_server(tmp_path_factory):
    """A server with a small volume, `a.zarr`, and a sparse 4 TiB image, `huge.zarr`."""
    directory = tmp_path_factory.mktemp("data")
    images.write_ome_zarr(directory / "a.zarr", images.make_noise((3, 40, 40)), "zyx")
    images.write_sparse_zarr(directory / "huge.zarr", (2**21, 2**21))
    state_directory = tmp_path_factory.mktemp("state")
    with servers.run_server(directory, state_directory=state_directory, writable=True) as running:
        yield running
