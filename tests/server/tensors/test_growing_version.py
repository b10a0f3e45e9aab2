"""Reading a time-lapse while frames are added to it."""

import os
import shutil
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_biotensor as bt
from napari_biotensor.client.tensor_info import describe_tensor
from napari_biotensor.transfer.file_upload import upload_file
from tests.support import images
from tests.support.acquisition import MODES, AcquisitionWriter, make_frame
from tests.support.servers import wait_until


class Acquisition:
    """Five frames, and a client of their server."""

    def __init__(self, start_remote_server, directory, mode):
        self.writer = AcquisitionWriter(directory, mode)
        for index in range(5):
            self.writer.write_frame(index)
        self.proxy, self.client = start_remote_server(self.writer.path, 1000, 0)
        self.array_id = self.client.tensors()[0].array_id
        self.info = self.client.describe(self.array_id)
        self.wait_for_frames(5)

    def renew_info(self):
        snapshot = self.info.snapshot
        self.info = describe_tensor(
            self.client.connection, self.array_id, ["pyramid"], known_snapshot=snapshot
        )
        return self.info.frames

    def wait_for_frames(self, count):
        wait_until(lambda: self.renew_info().complete_count == count)


@pytest.fixture(params=MODES)
def acquisition(request, start_remote_server, tmp_path):
    return Acquisition(start_remote_server, tmp_path / "data", request.param)


def test_open_array_keeps_reading_its_frames(acquisition):
    arrays = acquisition.client.pyramid(acquisition.array_id)
    lineage = acquisition.info.frames.lineage
    for index in (5, 6, 7, 8):
        acquisition.writer.write_frame(index)
        acquisition.wait_for_frames(index + 1)
    expected = np.stack(list(map(make_frame, range(9))))
    for level, array in enumerate(arrays):
        assert_array_equal(array[:5], expected[:5, :, :: 2**level, :: 2**level])
    assert_array_equal(acquisition.client.open(acquisition.array_id)[:9], expected)
    assert acquisition.info.frames.lineage == lineage


def test_half_written_frame_is_not_complete(acquisition):
    for index in (5, 6, 7, 8):
        acquisition.writer.write_channel(index, 0)
        assert [acquisition.renew_info().complete_count for _ in range(2)] == [index] * 2
        acquisition.writer.write_channel(index, 1)
        acquisition.wait_for_frames(index + 1)


@pytest.mark.parametrize("mode", ["append", "series"])
def test_truncated_file_is_not_complete(start_remote_server, tmp_path, mode):
    acquisition = Acquisition(start_remote_server, tmp_path / "data", mode)
    lineage = acquisition.info.frames.lineage
    acquisition.writer.write_frame(5)
    path = tmp_path / "data" / ("t5_c1.tif" if mode == "series" else "live.zarr/1/5.1.0.0")
    content = path.read_bytes()
    path.write_bytes(content[:-20])
    with pytest.raises(AssertionError):
        wait_until(lambda: acquisition.renew_info().complete_count != 5, timeout=0.6)
    path.write_bytes(content)
    acquisition.wait_for_frames(6)
    assert acquisition.info.frames.lineage == lineage


def test_rewritten_frame_is_never_mixed_in(acquisition):
    array, lineage = acquisition.client.open(acquisition.array_id), acquisition.info.frames.lineage
    acquisition.writer.write_channel(1, 0, make_frame(40)[0])
    acquisition.writer.write_frame(5)
    assert acquisition.renew_info().lineage != lineage
    with pytest.raises(bt.ContentChangedError):
        np.asarray(array[1])
    assert_array_equal(acquisition.client.open(acquisition.array_id)[1, 0], make_frame(40)[0])


def test_acquisition_that_starts_again_is_a_rewrite_once(acquisition, request, tmp_path):
    lineage = acquisition.info.frames.lineage
    shutil.rmtree(tmp_path / "data")
    writer = AcquisitionWriter(tmp_path / "data", request.node.callspec.params["acquisition"])
    writer.write_frame(0)

    def has_restarted():
        try:
            return acquisition.renew_info().complete_count == 1
        except (bt.NotFoundError, bt.ReadError):  # The watcher has seen the empty directory.
            return False

    wait_until(has_restarted)
    assert (new_lineage := acquisition.info.frames.lineage) != lineage
    for index in (1, 2):
        writer.write_frame(index)
        acquisition.wait_for_frames(index + 1)
    assert acquisition.info.frames.lineage == new_lineage


def test_file_that_shifts_the_frames_of_a_series_is_a_rewrite(start_server, tmp_path):
    writer = AcquisitionWriter(tmp_path / "data", "series")
    for index in (0, 10, 20):
        writer.write_frame(index)
    client = start_server(writer.path).client
    array = client.open(array_id := client.tensors()[0].array_id)
    writer.write_frame(5)
    assert client.describe(array_id).shape[0] == 5
    with pytest.raises(bt.ContentChangedError):
        np.asarray(array[2])


def test_growing_store_keeps_its_id_when_it_resembles_a_deleted_one(start_server, tmp_path):
    client = start_server(allow_add=True).client
    earlier, current = (AcquisitionWriter(tmp_path / name, "append") for name in "ab")
    for index in range(3):
        earlier.write_frame(index)
    current.write_frame(0)
    _, array_id = (client.add_source(writer.path).added[0] for writer in (earlier, current))
    shutil.rmtree(earlier.path)
    for index in (1, 2):
        current.write_frame(index)
    assert client.describe(array_id).shape[0] == 3


def write_paced_frames(directory, mode, ages):
    """Write one frame for each of `ages`, with files that are so many seconds old."""
    writer = AcquisitionWriter(directory, mode)
    for index, age in enumerate(ages):
        writer.write_frame(index)
        for path in writer.path.glob(f"*/{index}.*"):
            os.utime(path, (time.time() - age,) * 2)
    return writer


@pytest.mark.parametrize("ages", [[60], [120, 60], [7200, 3600]])
@pytest.mark.parametrize("mode", ["append", "preallocated"])
def test_unwritten_frames_are_refused_not_zeros(start_server, tmp_path, mode, ages):
    writer, count = write_paced_frames(tmp_path / "data", mode, ages), len(ages)
    if mode == "append":
        writer.write_channel(count, 0)
    running = start_server(writer.path)
    client, array_id = running.client, running.get_array_id()
    for array in client.pyramid(array_id):
        for read in (np.asarray, lambda array: array.mean().compute()):
            with pytest.raises(bt.ReadError, match=f"first {count} frames") as error:
                read(array)
            assert error.value.reason == "incomplete_frame"
    with pytest.raises(bt.ReadError, match="not completely written"):
        bt.export(running.get_link(), tmp_path / "copy.ome.zarr")
    with pytest.raises(bt.ReadError, match="still being written"):
        upload_file(client, writer.path, "")
    assert_array_equal(client.open(array_id)[:count], list(map(make_frame, range(count))))
    writer.write_frame(count)
    assert_array_equal(client.open(array_id)[count], make_frame(count))


def test_frame_that_was_completed_after_opening_is_refused(acquisition):
    acquisition.writer.write_channel(5, 0)
    array = acquisition.client.open(acquisition.array_id)
    acquisition.writer.write_frame(5)
    with pytest.raises((bt.ContentChangedError, bt.ReadError)):
        np.asarray(array[5, 1])


def test_blank_frames_of_a_stopped_writer_are_read(start_server, tmp_path):
    writer = write_paced_frames(tmp_path / "data", "preallocated", [41, 31])
    running = start_server(writer.path)
    assert np.asarray(running.client.open(running.get_array_id())[2:]).max() == 0


def test_sparse_store_is_read_right_after_it_was_written(start_server, tmp_path):
    client = start_server(allow_add=True).client
    pixels = np.zeros((3, 64, 64), "u2")
    pixels[:, :8, :8] = 7
    images.write_ome_zarr(tmp_path / "mask.zarr", pixels, "tyx", chunks=(1, 32, 32))
    assert_array_equal(client.open(client.add_source(tmp_path / "mask.zarr").added[0]), pixels)
