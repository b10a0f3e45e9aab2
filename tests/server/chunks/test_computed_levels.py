"""Computed levels match the reference, take one pass over level 0, and are cached by version."""

import numpy as np
import pytest
import tifffile

from napari_biotensor.client.context import get_default_context
from napari_biotensor.server.chunks import computed_levels
from napari_biotensor.server.tensors.served_tensor import ServedLevel
from tests.support import images, reference


@pytest.fixture
def read_sizes(tmp_path, monkeypatch):
    """The pixel count of each read of level 0, with a tile size that suits a small image."""
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(computed_levels, "_TILE_SOURCE_PIXELS", 2**16)
    sizes = []
    read_source = ServedLevel.read_source

    def read_and_record_size(*args):
        pixels = read_source(*args)
        sizes.append(pixels.size)
        return pixels

    monkeypatch.setattr(ServedLevel, "read_source", read_and_record_size)
    return sizes


def write_tiled_tiff(path, pixels):
    tifffile.imwrite(path, pixels, tile=(128, 128))
    return path


def open_uncached_pyramid(running):
    get_default_context().chunk_cache.clear()
    return running.client.pyramid(running.get_array_id())


@pytest.mark.parametrize("dtype", ["u2", "i1", "f4"])
def test_levels_match_reference_and_level_0_is_read_in_tiles(
    start_server, tmp_path, read_sizes, dtype
):
    pixels = images.make_noise((333, 9001), dtype) - np.array(50, dtype)
    levels = open_uncached_pyramid(start_server(write_tiled_tiff(tmp_path / "a.tif", pixels)))
    assert len(levels) == 5
    for level_index in (4, 3, 2, 1):
        factor = 2**level_index
        expected = reference.downsample_area(pixels, (factor, factor))
        np.testing.assert_array_equal(levels[level_index], expected)
    assert max(read_sizes) <= 333 * 1024  # One transfer chunk.


def test_coarse_levels_are_cached_across_restarts_until_corrupt_or_outdated(
    start_server, tmp_path, read_sizes
):
    pixels = images.make_noise((333, 9001))
    path = write_tiled_tiff(tmp_path / "a.tif", pixels)
    np.asarray(open_uncached_pyramid(start_server(path))[-1])
    assert sum(read_sizes) == pixels.size
    for level in open_uncached_pyramid(start_server(path))[2:]:
        np.asarray(level)
    assert sum(read_sizes) == pixels.size

    for file in tmp_path.glob("home/cache/levels-*/*/*"):
        file.write_bytes(b"\1" * file.stat().st_size)
    expected = reference.downsample_area(pixels, (16, 16))
    np.testing.assert_array_equal(open_uncached_pyramid(start_server(path))[-1], expected)

    write_tiled_tiff(path, pixels // 2)
    expected = reference.downsample_area(pixels // 2, (16, 16))
    np.testing.assert_array_equal(open_uncached_pyramid(start_server(path))[-1], expected)
