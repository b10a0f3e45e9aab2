"""Reads that do not wait, of a level and of its sample."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.pyramid import make_sampled_level
from tests.support import images, servers


def test_sampled_level_has_every_nth_pixel_for_any_chunking(start_server, tmp_path):
    pixels = images.make_noise((2, 301, 403))
    running = start_server(images.write_ome_zarr(tmp_path / "a", pixels, "zyx", chunks=(2, 70, 90)))
    info = running.client.describe(running.get_array_id())

    @settings(max_examples=25)
    @given(st.integers(1, 2), st.integers(40, 280), st.integers(40, 360), st.integers(2, 5))
    def check_sample(depth, height, width, step):
        level = make_sampled_level(info.pyramid[0], (depth, height, width), (1, step, step))
        reader = LevelReader(running.client.connection, info, level)
        sample = reader.read_ranges(list(map(range, level.shape)))
        np.testing.assert_array_equal(sample, pixels[:, ::step, ::step])

    check_sample()


def test_chunks_are_requested_from_the_centre(start_server, plane):
    directory, pixels = plane
    running = start_server(directory)
    info = running.client.describe(running.get_array_id())
    reader = LevelReader(running.client.connection, info, info.pyramid[0])
    read = PartialRead(reader, list(map(range, pixels.shape)), lambda: None)
    read.start_requests(Priority.VISIBLE, {0: 0.9, 1: 0.6}, max_count=1)
    servers.wait_until(lambda: read.apply_results() or read.missing_count == 5)
    np.testing.assert_array_equal(read.pixels[400:, 400:800], pixels[400:, 400:800])
    read.start_requests(Priority.VISIBLE)
    servers.wait_until(lambda: read.apply_results() or read.is_complete)
    np.testing.assert_array_equal(read.pixels, pixels)
