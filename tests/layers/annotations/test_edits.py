"""Loading annotation sets as layers, and saving their edits."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import napari_biotensor as bt
from napari_biotensor.layers.annotations.edits import AnnotationEdits, add_annotation_layer
from napari_biotensor.layers.annotations.layer_data import build_annotation_data
from napari_biotensor.layers.annotations.planes import list_plane_axes
from napari_biotensor.layers.annotations.snapshot import LayerSnapshot
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from tests.support import images
from tests.support.annotations import GEOMETRIES

POINT, RECTANGLE = GEOMETRIES[:2]


class AnnotationSetDriver:
    """Accesses the set "default" of one image, both on the server and through layers."""

    def __init__(self, viewer, image):
        tensor = get_layer_binding(image).tensor
        self._viewer = viewer
        self._image = image
        self._client = tensor.client
        self._array_id = tensor.info.array_id
        self._baselines = get_layer_manager(viewer).annotation_baselines

    def put_rois(self, *rois):
        return self._client.put_rois(self._array_id, rois).stored

    def fetch_rois(self):
        return self._client.rois(self._array_id)

    def load_layers(self, *rois):
        """Store `rois`, then return new layers for the entire set."""
        self.put_rois(*rois)
        layers = build_annotation_data("default", self.fetch_rois(), list_plane_axes(self._image))
        return [
            add_annotation_layer(self._viewer, self._image, "default", data, self._baselines)
            for data in layers
        ]

    def save_layer(self, layer, while_saving=lambda: None):
        edits = AnnotationEdits(layer, self._image, "default", self._baselines)
        edits.send_changes()
        while_saving()
        edits.update_baseline(layer)
        return edits


@pytest.fixture
def driver(open_path, viewer, tmp_path):
    calibration = {"scale": [30, 2, 0.5, 0.5], "offset": [0, 0, 100, 200]}
    pixels = images.make_noise((2, 3, 99, 99))
    (image,) = open_path(images.write_ome_zarr(tmp_path / "a", pixels, "tzyx", **calibration))
    return AnnotationSetDriver(viewer, image)


def test_rois_load_at_their_position_and_saving_unchanged_layers_writes_nothing(driver):
    rois = [bt.Roi(geometry, plane={0: 1, 1: 2}) for geometry in GEOMETRIES]
    shapes, points = driver.load_layers(*rois)
    assert sorted(shapes.shape_type) == ["ellipse", "path", "polygon", "rectangle"]
    assert [30, 4, 102, 201.75] in [list(points.data_to_world(point)) for point in points.data]
    expected = driver.fetch_rois()
    driver.save_layer(shapes)
    driver.save_layer(points)
    assert driver.fetch_rois() == expected


def test_roi_is_broadcast_along_axis_without_plane_index(driver):
    (points,) = driver.load_layers(bt.Roi(POINT, plane={0: 1}))
    assert points.data[:, :2].tolist() == [[1, 0], [1, 1], [1, 2]]
    points.data = points.data[:2]
    driver.save_layer(points)
    assert sorted(roi.plane[1] for roi in driver.fetch_rois()) == [0, 1]


def test_edits_additions_and_deletions_are_saved_once(driver):
    rois = [bt.Roi(RECTANGLE, roi_id=roi_id, props_json="{}") for roi_id in "abc"]
    (shapes,) = driver.load_layers(*rois)
    shapes.data = [shapes.data[0] + 5, shapes.data[1]]
    shapes.add_ellipses(np.array([[1.0, 1], [1, 9], [5, 9], [5, 1]]))
    for _ in range(2):
        driver.save_layer(shapes)
        moved, unchanged, added = driver.fetch_rois()
        assert (moved.roi_id, moved.rev, moved.props_json) == ("a", 2, "{}")
        assert (unchanged.roi_id, unchanged.rev, added.kind, added.rev) == ("b", 1, "ellipse", 1)


def test_saving_emptied_layer_deletes_only_rois_in_its_baseline(driver):
    shapes, _ = driver.load_layers(bt.Roi(RECTANGLE), bt.Roi(POINT))
    driver.put_rois(bt.Roi(RECTANGLE, label="concurrent"))
    shapes.data = []
    driver.save_layer(shapes)
    driver.save_layer(shapes)
    assert [(roi.kind, roi.label) for roi in driver.fetch_rois()] == [
        ("point", ""),
        ("rectangle", "concurrent"),
    ]


@pytest.mark.parametrize(
    "edit_data", [lambda data: data + 1, lambda data: data[:0]], ids=["moved", "deleted"]
)
def test_concurrent_edit_is_a_conflict_and_is_not_overwritten(driver, edit_data):
    (points,) = driver.load_layers(bt.Roi(POINT))
    expected = list(driver.put_rois(replace(driver.fetch_rois()[0], label="concurrent")))
    points.data = edit_data(points.data)
    for _ in range(2):
        assert driver.save_layer(points).conflict_ids and driver.fetch_rois() == expected


def test_layer_with_other_units_is_saved_in_image_pixels(driver, viewer):
    points = viewer.add_points([[4000, 102_000, 201_750]], units=["nm"] * 3)
    driver.save_layer(points)
    assert [(roi.geometry, roi.plane) for roi in driver.fetch_rois()] == [(POINT, {1: 2})]


def test_points_keep_their_features_colors_size_symbol_and_text(driver, viewer):
    features = pd.DataFrame(
        {
            "class": pd.Categorical(["tumor", "stroma"]),
            "area": [1 / 3, np.nan],
            "count": [2**60 + 1, 4],
            "is_checked": [True, False],
            "label": [7, 8],
        }
    )
    options = {"face_color": ["red", "#00ff0080"], "border_color": "blue", "size": [3, 40]}
    layer = viewer.add_points(
        [[110, 210], [120, 220]],
        features=features,
        symbol=["star", "disc"],
        text={"string": "{class}: {area:.1f}", "color": "cyan"},
        **options,
    )
    assert driver.save_layer(layer).change_count == 2
    (loaded,) = driver.load_layers()
    expected = features.astype({"class": str})
    pd.testing.assert_frame_equal(loaded.features[list(features)], expected)
    np.testing.assert_allclose(loaded.face_color, layer.face_color, atol=0.002)
    np.testing.assert_allclose(loaded.border_color, layer.border_color)
    assert list(loaded.size * loaded.scale[-1]) == [3, 40]
    assert list(loaded.symbol) == list(layer.symbol)
    assert list(loaded.text.values) == ["tumor: 0.3", "stroma: nan"]
    assert list(loaded.text.color.constant) == [0, 1, 1, 1]
    assert driver.save_layer(loaded).change_count == driver.save_layer(layer).change_count == 0


@pytest.mark.parametrize(
    ("attribute", "value", "expected"),
    [
        ("features", {"class": "b"}, {"class": "b", "extra": {"nested": [1]}}),
        ("edge_color", "red", {"napari": {"edge_color": "#ff0000"}}),
        ("face_color", "#0000ff80", {"napari": {"face_color": "#0000ff80"}}),
        ("edge_width", 4, {"napari": {"edge_width": 4}}),
        ("text", "class", {"napari": {"text_feature": "class", "text_color": "#00ffff"}}),
    ],
)
def test_change_of_only_a_feature_or_the_style_is_saved(driver, attribute, value, expected):
    properties = {"class": "a", "extra": {"nested": [1]}}
    (shapes,) = driver.load_layers(bt.Roi(RECTANGLE, props_json=json.dumps(properties)))
    setattr(
        shapes, attribute, shapes.features.assign(**value) if attribute == "features" else value
    )
    assert driver.save_layer(shapes).change_count == 1
    (roi,) = driver.fetch_rois()
    assert (roi.rev, json.loads(roi.props_json)) == (2, properties | expected)
    (loaded,) = driver.load_layers()
    assert LayerSnapshot(loaded, None).keys == LayerSnapshot(shapes, None).keys


def test_new_point_gets_no_measurement_of_another_and_changes_no_other(driver):
    (points,) = driver.load_layers(bt.Roi(POINT, props_json='{"area": 2.5, "class": "a"}'))
    points.add([9, 9])
    assert driver.save_layer(points).change_count == 1
    assert [(roi.rev, roi.props_json) for roi in driver.fetch_rois()][1] == (1, "")


def test_invalid_style_from_the_server_is_ignored(driver):
    style = {"size": "huge", "face_color": "{0}", "symbol": "?", "text": "{roi_id.__class__}"}
    (points,) = driver.load_layers(bt.Roi(POINT, props_json=json.dumps({"napari": style})))
    assert (points.size[0], list(points.text.values)) == (10, ["{roi_id.__class__}"])


def test_what_cannot_be_stored_is_named(driver, viewer):
    features = {"when": pd.to_datetime(["2020-01-02"]), "ratio": [np.inf], "napari": [1]}
    diamond = [[110, 215], [115, 220], [120, 215], [115, 210]]
    layer = viewer.add_shapes([diamond], shape_type="rectangle", features=features)
    assert LayerSnapshot(layer, None).list_limitations() == [
        "The values of 'when' are saved as text.",
        "Infinite values of 'ratio' are saved as missing.",
        "The feature 'napari' is left out: rename it to keep it.",
        "Rotated rectangles are saved as polygons.",
    ]
    driver.save_layer(layer)
    assert json.loads(driver.fetch_rois()[0].props_json)["when"] == "2020-01-02 00:00:00"


def test_points_that_change_during_a_save_are_saved_by_the_next(driver, viewer):
    points = viewer.add_points([[110, 210], [120, 220]])
    driver.save_layer(
        points, while_saving=lambda: setattr(points, "data", [[120, 220], [130, 230]])
    )
    driver.save_layer(points)
    assert [roi.geometry["point"]["y"] for roi in driver.fetch_rois()] == [40, 60]
