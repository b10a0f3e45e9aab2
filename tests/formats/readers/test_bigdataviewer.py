"""Tests for the BigDataViewer and N5 readers."""

import h5py
import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import containers
from tests.formats.helpers import (
    assert_array_equal,
    get_images,
    get_single_image,
    open_dataset,
    to_approx,
)
from tests.support import servers
from tests.support.images import make_noise

PIXELS = make_noise((2, 2, 3, 8, 12), max_value=65535)
VIEWS = {index: [PIXELS[index], PIXELS[index][:, ::2, ::2].copy()] for index in np.ndindex(2, 2)}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for all files, because each server starts a worker process for this format."""
    directory = tmp_path_factory.mktemp("bigdataviewer")
    for suffix in (".h5", ".n5"):
        containers.write_bigdataviewer(directory / f"a{suffix}.xml", VIEWS, (2, 0.5, 0.5), suffix)
    drift = {(1, 1): [[1, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0]]}
    containers.write_bigdataviewer(directory / "drift.xml", VIEWS, (2, 0.5, 0.5), affines=drift)
    with servers.run_server(directory, state_directory=tmp_path_factory.mktemp("state")) as running:
        yield running


@pytest.mark.parametrize("suffix", [".h5", ".n5"])
def test_views_with_one_registration_are_one_tensor_with_levels(shared_server, suffix):
    image = get_single_image(shared_server, f"a{suffix}.xml")
    assert_array_equal(image.levels[0], PIXELS)
    assert_array_equal(image.levels[1], PIXELS[..., ::2, ::2])
    assert image.pixel_sizes == to_approx({"z": 2, "y": 0.5, "x": 0.5})
    assert [channel.name for channel in image.channels] == ["dye 0", "dye 1"]


def test_view_with_another_registration_is_a_tensor_at_its_own_position(shared_server):
    images = get_images(shared_server, "drift.xml")
    assert {field: image.offsets[-1] for field, image in images.items()} == {
        "setup 0": 0,
        "setup 1 t 0": 0,
        "setup 1 t 1": 5,
    }
    assert_array_equal(images["setup 1 t 1"].pixels, PIXELS[1, 1])


def test_n5_multiscale_group_keeps_the_transform_of_each_level(data_directory, serve_image):
    for index, (level, step) in enumerate(zip(VIEWS[0, 0], (4, 8), strict=True)):
        transform = {
            "axes": list("zyx"),
            "units": ["nm"] * 3,
            "scale": [5, step, step],
            "translate": [0, step / 2, 100],
        }
        containers.write_n5_array(data_directory / f"a.n5/em/s{index}", level, transform=transform)
    image = serve_image()
    assert (image.field, image.offsets) == ("em", to_approx([0, 0.002, 0.1]))
    assert (image.info.pyramid[1].spacing, image.info.pyramid[1].origin) == ((1, 2, 2), (0, 0.5, 0))


def test_other_xml_json_and_zip_files_are_not_sources(data_directory, serve_image):
    for name in ("settings.xml", "attributes.json", "papers.zip"):
        (data_directory / name).write_text('{"author": "a"}')
    np.save(data_directory / "a.npy", PIXELS)
    assert_array_equal(serve_image().pixels, PIXELS)


def test_resolutions_in_external_storage_are_not_read(data_directory, tmp_path):
    containers.write_bigdataviewer(data_directory / "a.xml", VIEWS, (2, 0.5, 0.5))
    with h5py.File(data_directory / "pixels of a.h5", "a") as file:
        factors = file.pop("s00/resolutions")[...]
        file.create_dataset("s00/resolutions", data=factors, external=str(tmp_path / "outside"))
    with pytest.raises(bt.ReadError, match="external raw storage"):
        open_dataset(data_directory / "a.xml")
