"""A scan that uses worker processes has the same result as a sequential scan."""

import sys

import numpy as np
import psutil
import pytest
import tifffile

from napari_biotensor.server.discovery import indexing, parallel_indexer
from napari_biotensor.server.workers import pool
from tests.server.helpers import list_tensor_names
from tests.support import images, servers

FILE_COUNT = parallel_indexer.MIN_SINGLE_FILE_COUNT + 300
EXPECTED_WIDTHS = list(range(1, FILE_COUNT + 1))


@pytest.fixture
def npy_directory(tmp_path, monkeypatch):
    """A directory of enough files to start the workers, each with a different width."""
    monkeypatch.setattr(parallel_indexer, "PARALLEL_WORKER_COUNT", 2)
    directory = tmp_path / "data"
    directory.mkdir()
    for index, width in enumerate(EXPECTED_WIDTHS):
        np.save(directory / f"{index:04}.npy", np.zeros((1, width), "u1"))
    return directory


def list_widths(client):
    return [tensor.shape[-1] for tensor in client.tensors(".npy")]


def test_workers_index_all_files_after_threshold(
    start_server, npy_directory, tmp_path, monkeypatch
):
    (npy_directory / "x broken.tif").write_bytes(b"not a TIFF")
    tifffile.imwrite(tmp_path / "outside.tif", images.make_noise((9, 9)))
    if sys.platform != "win32":
        (npy_directory / "y link.tif").symlink_to(tmp_path / "outside.tif")
    images.write_ome_zarr(npy_directory / "z.zarr", images.make_noise((9, 9)), "yx")
    in_process_paths = []
    index_source = indexing.index_source

    def record_and_index(file_format, path, roots, **options):
        in_process_paths.append(path)
        return index_source(file_format, path, roots, **options)

    monkeypatch.setattr(indexing, "index_source", record_and_index)
    client = start_server(npy_directory).client
    assert list_widths(client) == EXPECTED_WIDTHS
    assert [name for name in list_tensor_names(client) if not name.endswith("npy")] == ["z.zarr"]
    assert "cannot be read" in client.sources("broken")[0].error
    npy_paths = {path for path in in_process_paths if path.endswith(".npy")}
    assert len(npy_paths) == parallel_indexer.MIN_SINGLE_FILE_COUNT


def test_scan_completes_when_workers_are_killed(start_server, npy_directory, monkeypatch):
    monkeypatch.setattr(pool._Worker, "start_timer", lambda worker, limits: worker.kill())
    assert list_widths(start_server(npy_directory).client) == EXPECTED_WIDTHS


@pytest.mark.skipif(parallel_indexer.PARALLEL_WORKER_COUNT < 2, reason="workers require two cores")
def test_workers_exit_when_server_is_killed(npy_directory, tmp_path):
    with servers.ServerProcess(npy_directory, "--state-dir", tmp_path / "state") as server:
        server_process = psutil.Process(server.process.pid)
        servers.wait_until(lambda: len(server_process.children()) > 1)
        children = server_process.children()
        server.process.kill()
        servers.wait_until(lambda: all(map(servers.has_exited, children)))
