"""Tests for the Zarr and OME-Zarr reader."""

import json
from contextlib import contextmanager

import numpy as np
import zarr

from tests.formats.helpers import assert_array_equal, to_approx
from tests.support.images import make_noise, write_ome_zarr

PIXELS = make_noise((2, 12, 10))


@contextmanager
def edit_multiscale(store):
    """Yield the first multiscale entry of `store`, and write it back on exit."""
    attributes = json.loads((store / ".zattrs").read_text())
    yield attributes["multiscales"][0]
    (store / ".zattrs").write_text(json.dumps(attributes))


def test_dataset_and_multiscale_transforms_are_composed(data_directory, serve_image):
    path = data_directory / "no suffix"
    write_ome_zarr(path, PIXELS, "zyx", scale=[4, 2, 2], offset=[0, 10, 20], unit="nanometer")
    with edit_multiscale(path) as multiscale:
        multiscale["coordinateTransformations"] = [
            {"type": "scale", "scale": [500] * 3},
            {"type": "translation", "translation": [1, 2, 3]},
        ]
    image = serve_image()
    assert image.pixel_sizes == to_approx({"z": 2, "y": 1, "x": 1})
    assert image.offsets == to_approx([1, 5002, 10003])


def test_scale_is_read_from_referenced_array(data_directory, serve_image):
    store = write_ome_zarr(data_directory / "a", PIXELS, "zyx", scale=[1, 1, 1])
    zarr.create_array(store / "sizes", data=np.array([3, 0.5, 0.5]), zarr_format=2)
    transform = {"type": "scale", "path": "sizes"}
    with edit_multiscale(store) as multiscale:
        multiscale["datasets"][0]["coordinateTransformations"] = [transform]
    assert serve_image().pixel_sizes == to_approx({"z": 3, "y": 0.5, "x": 0.5})


def test_version_0_1_has_implicit_tczyx_axes(data_directory, serve_image):
    store = write_ome_zarr(data_directory / "a", PIXELS[None, None], "tczyx")
    with edit_multiscale(store) as multiscale:
        del multiscale["axes"]
        multiscale.update(version="0.1", datasets=[{"path": "0"}])
    assert (serve_image().labels, serve_image().pixel_sizes) == ("t c z y x", {})


def test_plate_has_one_tensor_per_field(data_directory, serve_images):
    plate = zarr.open_group(data_directory / "p.zarr", zarr_format=2)
    wells = ["A/1", "B/10"]
    plate.attrs["plate"] = {"wells": [{"path": well} for well in wells]}
    for index, well in enumerate(wells):
        plate.require_group(well).attrs["well"] = {"images": [{"path": "0"}]}
        write_ome_zarr(data_directory / "p.zarr" / well / "0", PIXELS + index, "cyx")
    images = serve_images()
    assert list(images) == ["A/1/0", "B/10/0"]
    assert_array_equal(images["B/10/0"].pixels, PIXELS + 1)


def test_bioformats2raw_channel_names_are_read_from_ome_xml(data_directory, serve_image):
    zarr.open_group(data_directory / "a", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_ome_zarr(data_directory / "a/0", PIXELS, "cyx")
    (data_directory / "a/OME").mkdir()
    (data_directory / "a/OME/METADATA.ome.xml").write_text(
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        '<Pixels><Channel Name="DAPI"/><Channel Name="GFP"/></Pixels></Image></OME>'
    )
    assert [channel.name for channel in serve_image().channels] == ["DAPI", "GFP"]


def test_plain_array_retains_non_standard_axis_names(data_directory, serve_image):
    group = zarr.open_group(data_directory / "a")
    group.create_array(
        "nested/array", data=PIXELS.astype(">i4"), dimension_names=["y", "x", "wavelength"]
    )
    image = serve_image()
    assert (image.field, image.labels) == ("nested/array", "wavelength y x")
    assert_array_equal(image.pixels, np.moveaxis(PIXELS, -1, 0).astype("i4"))
