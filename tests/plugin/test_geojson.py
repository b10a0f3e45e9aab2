"""Opening and saving GeoJSON through napari."""

import json

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from tests.protocol.test_geojson import SAMPLE
from tests.support import images

PLUGIN = "napari-biotensor"


@pytest.fixture
def viewer(window):
    return window.viewer


@pytest.fixture
def image(viewer, tmp_path):
    calibration = {"scale": [30, 2, 0.5, 0.5], "offset": [0, 0, 100, 200]}
    pixels = images.make_noise((2, 3, 99, 99))
    path = images.write_ome_zarr(tmp_path / "a.zarr", pixels, "tzyx", **calibration)
    return viewer.open(path, plugin=PLUGIN)[0]


def test_file_opens_on_the_image_and_saves_as_it_was(viewer, image, tmp_path):
    shapes, points = viewer.open(SAMPLE, plugin=PLUGIN)
    assert list(points.data_to_world(points.data[0])) == [0, 0, 102, 201.5]
    assert shapes.features["class"][:2].tolist() == ["Tumor", "Stroma: Positive"]
    assert shapes.data[1][0, :2].tolist() == [1, 2]
    # napari draws the hole as a hole.
    viewer.dims.current_step = (0, 0, 0, 0)
    assert [
        shapes.get_value(image.data_to_world([0, 0, y, 25]), world=True)[0] for y in (35, 60)
    ] == [None, 0]
    viewer.layers.selection = {shapes, points}
    viewer.layers.save(str(tmp_path / "b.geojson"), selected=True, plugin=PLUGIN)

    def read_sorted(path):
        rois = bt.read_geojson(path)
        return sorted(
            [(r.geometry, r.label, r.plane, json.loads(r.props_json or "{}")) for r in rois],
            key=lambda entry: str(entry[0]),
        )

    assert read_sorted(tmp_path / "b.geojson") == read_sorted(SAMPLE)


def test_layer_in_world_units_is_saved_in_the_pixels_of_the_image(viewer, image, tmp_path):
    points = viewer.add_points([[4, 102, 201.5]], units=["um"] * 3, features={"class": ["a"]})
    points.save(str(tmp_path / "b.geojson"), plugin=PLUGIN)
    (feature,) = json.loads((tmp_path / "b.geojson").read_text())["features"]
    plane = {"c": -1, "z": 2, "t": 0}
    assert feature["geometry"] == {"type": "Point", "coordinates": [3.5, 4.5], "plane": plane}
    assert feature["properties"]["classification"] == {"name": "a", "color": [255, 255, 255]}


def test_file_goes_through_the_server_with_its_planes(image, tmp_path):
    tensor = get_layer_binding(image).tensor
    tensor.client.put_rois(tensor.info.array_id, bt.read_geojson(SAMPLE))
    stored = tensor.client.rois(tensor.info.array_id)
    assert stored[1].plane == {0: 1, 1: 2}
    bt.write_geojson(tmp_path / "b.geojson", stored)
    assert bt.read_geojson(tmp_path / "b.geojson") == bt.read_geojson(SAMPLE)


def test_file_opens_without_an_image_and_is_refused_on_one_without_its_planes(viewer, tmp_path):
    shapes, _ = viewer.open(SAMPLE, plugin=PLUGIN)
    shapes.save(str(tmp_path / "b.geojson"), plugin=PLUGIN)
    assert bt.read_geojson(tmp_path / "b.geojson")[1].plane == {"t": 1, "z": 2}
    viewer.add_image(np.zeros((99, 99)))
    with pytest.raises(bt.InvalidRequestError, match="outside"):
        viewer.open(SAMPLE, plugin=PLUGIN)
