"""Tests for the CZI reader."""

import struct

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import vendors
from tests.formats.helpers import (
    assert_array_equal,
    get_images,
    get_single_image,
    open_dataset,
)
from tests.support import servers
from tests.support.images import make_noise

TILE = make_noise((20, 30))
BGR = make_noise((20, 30, 3), "u1")
FACTORS = [3, 27, 243]


def write_pyramid(path, factor):
    size, tile = 40 * factor, np.ones((8, 8, 1), "u1")
    tiles = [(tile, {}), (tile, {"location": (size - 8,) * 2}), (np.ones((40, 40, 1), "u1"), {})]
    content = vendors.write_czi(path, tiles).read_bytes()
    for axis in (b"X", b"Y"):  # A larger logical size makes the last tile a pyramid tile.
        old, new = (struct.pack("<4siifi", axis, 0, length, 0, 40) for length in (40, size))
        content = content.replace(old, new)
    path.write_bytes(content)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for all files, because each server starts a worker process for this format."""
    directory = tmp_path_factory.mktemp("czi")
    tiles = [
        (TILE, {"plane": {"C": 0}, "location": (0, 0), "scene": 0}),
        (TILE + 1, {"plane": {"C": 0}, "location": (30, 0), "scene": 0}),
        (TILE + 2, {"plane": {"C": 0}, "location": (500, 70), "scene": 1}),
    ]
    vendors.write_czi(directory / "scenes.czi", tiles)
    vendors.write_czi(directory / "bgr.czi", [(BGR, {"plane": {"C": 0}})])
    for factor in FACTORS:
        write_pyramid(directory / f"factor {factor}.czi", factor)
    with servers.run_server(directory, state_directory=tmp_path_factory.mktemp("state")) as running:
        yield running


def test_mosaic_is_stitched_and_scenes_are_separate_tensors(shared_server):
    mosaic, single_tile = get_images(shared_server, "scenes").values()
    assert_array_equal(np.squeeze(mosaic.pixels), np.hstack([TILE, TILE + 1]))
    assert_array_equal(np.squeeze(single_tile.pixels), TILE + 2)


def test_bgr_samples_are_served_as_rgb(shared_server):
    assert_array_equal(np.squeeze(get_single_image(shared_server, "bgr").pixels), BGR[..., ::-1])


@pytest.mark.parametrize("factor", FACTORS)
def test_level_has_its_full_size_for_any_factor(shared_server, factor):
    image = get_single_image(shared_server, f"factor {factor}.czi")
    assert np.asarray(image.client.open(image.array_id, -1)).shape == (40, 40)


def test_missing_plane_is_an_error_and_shifts_no_other(tmp_path):
    planes = [(TILE + z, {"plane": {"Z": z}}) for z in (0, 2)]
    level = open_dataset(vendors.write_czi(tmp_path / "a.czi", planes)).tensors[0].levels[0]
    assert level.absent_planes.ravel().tolist() == [False, True, False]
    assert_array_equal(level.read_box(np.s_[2:3, 0:20, 0:30])[0], TILE + 2)
    with pytest.raises(bt.ReadError, match="never acquired"):
        level.read_box(np.s_[1:2, 0:20, 0:30])
