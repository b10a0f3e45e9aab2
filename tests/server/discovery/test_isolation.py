"""A file that crashes or hangs its library affects no other file."""

import shutil
import sys
from unittest.mock import Mock

import h5py
import numpy as np
import psutil
import pytest
import tifffile

import napari_biotensor as bt
from napari_biotensor.formats.readers import npy
from napari_biotensor.server.discovery import isolation
from napari_biotensor.server.workers import pool
from tests.support import images, servers

PIXELS = images.make_noise((3, 8, 8))


def write_hdf5(path, corruption=None):
    """Write `PIXELS`. `corruption` is a marker in the file, and the offset of a byte to set."""
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=PIXELS).attrs["DIMENSION_LABELS"] = ["z", "y", "x"]
    if corruption:
        content = bytearray(path.read_bytes())
        content[content.index(corruption[0]) + corruption[1]] = 255
        path.write_bytes(content)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    (tmp_path / "data").mkdir()
    write_hdf5(tmp_path / "data/valid.h5")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("corruption", "reason"), [((b"DIMENSION_LABELS", 25), "crashed"), ((b"GCOL", 24), "hang")]
)
@pytest.mark.usefixtures("short_scan_intervals")
def test_corrupt_file_is_skipped_until_it_changes_or_is_retried(
    start_server, data_directory, monkeypatch, corruption, reason
):
    monkeypatch.setattr(isolation, "READ_LIMITS", pool.TimeLimits(stalled=1.5, total=60))
    write_hdf5(data_directory / "corrupt.h5", corruption)
    assert reason in start_server(data_directory).client.sources("corrupt.h5")[0].error
    index_in_worker = Mock(side_effect=isolation.IsolatedIndexer.index_in_worker)
    monkeypatch.setattr(
        isolation.IsolatedIndexer, "index_in_worker", lambda *a, **k: index_in_worker(*a, **k)
    )
    client = start_server(data_directory).client
    client.add_source(data_directory)
    (source,) = client.sources("corrupt.h5")
    assert reason in source.error and not index_in_worker.called
    np.testing.assert_array_equal(client.open(client.tensors("valid")[0].array_id), PIXELS)
    with pytest.raises(bt.ReadError, match=reason):
        client.resolve(source.source_id)
    assert index_in_worker.call_count == 1
    shutil.copy(data_directory / "valid.h5", data_directory / "corrupt.h5")
    servers.wait_until(lambda: client.tensors("corrupt.h5"))


def test_other_files_are_listed_while_one_hangs(data_directory, tmp_path):
    write_hdf5(data_directory / "corrupt.h5", (b"GCOL", 24))
    with servers.ServerProcess(data_directory, "--state-dir", tmp_path / "state") as server:
        client = bt.connect(server.url)
        (tensor,) = servers.wait_until(lambda: client.tensors("valid", wait=False))
        np.testing.assert_array_equal(client.open(tensor.array_id), PIXELS)
        assert client.health()["full_scan_in_progress"]
        workers = psutil.Process(server.process.pid).children()
        server.process.terminate()
        servers.wait_until(lambda: all(map(servers.has_exited, workers)))


@pytest.mark.parametrize("name", ["valid.h5", "lzma.tif"])
def test_crash_in_a_read_quarantines_only_that_source(
    start_server, data_directory, monkeypatch, name
):
    tifffile.imwrite(
        data_directory / "lzma.tif", PIXELS, compression="lzma", photometric="minisblack"
    )
    running = start_server(data_directory)
    client, array = running.client, bt.open(running.get_link(name))
    run_call = pool._Worker.run_call

    def crash_on_read(worker, function, arguments):
        if function is isolation._read_box:
            worker.kill()
        return run_call(worker, function, arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pool._Worker, "run_call", crash_on_read)
        with pytest.raises(bt.ReadError, match=f"{name} crashed"):
            np.asarray(array)
    (source,) = client.sources(name)
    assert "crashed" in source.error
    (other_tensor,) = client.tensors()
    np.testing.assert_array_equal(client.open(other_tensor.array_id), PIXELS)
    np.testing.assert_array_equal(
        client.open(client.resolve(source.source_id).tensors[0].array_id), PIXELS
    )


@pytest.mark.skipif(sys.platform == "win32", reason="lists the child processes of a POSIX process")
def test_killed_idle_worker_is_replaced_without_an_error(start_server, data_directory):
    children = set(psutil.Process().children())
    array = bt.open(start_server(data_directory).get_link())
    for worker in set(psutil.Process().children()) - children:
        worker.kill()
    np.testing.assert_array_equal(array, PIXELS)


def test_python_reader_that_never_returns_is_interrupted(start_server, tmp_path, monkeypatch):
    def loop_forever(*_):
        while True:
            sum(range(99))

    monkeypatch.setattr(isolation, "_IN_PROCESS_TIMEOUT", 0.1)
    monkeypatch.setattr(npy, "read_dataset", loop_forever)
    np.save(tmp_path / "a.npy", PIXELS)
    # The worker has the real reader.
    assert start_server(tmp_path).client.tensors()[0].shape == PIXELS.shape
