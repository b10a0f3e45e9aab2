"""The features and colors of Labels layers, through uploads, extracts and files."""

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel

import napari_biotensor as bt
from napari_biotensor.layers.loading.label_colors import build_colormap
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.saving.upload import list_label_limitations
from tests.support import images, servers

PLUGIN = "napari-biotensor"
LABELS = np.arange(4, dtype="u2").repeat(16).reshape(8, 8)


@pytest.fixture
def image(open_path, tmp_path):
    return open_path(images.write_ome_zarr(tmp_path / "a", LABELS, "yx"))[0]


def test_features_and_colors_come_back_from_an_upload_and_from_a_file(viewer, image, tmp_path):
    features = pd.DataFrame({"index": [3, 1], "class": ["b", "a"], "area": [0.1, 16.0]})
    colormap = {1: "red", 3: "#0000ff80", None: "transparent"}
    layer = viewer.add_labels(LABELS, features=features, colormap=colormap)
    (uploaded,) = viewer.open(bt.upload_labels(viewer, layer, image, "cells").link, plugin=PLUGIN)
    uploaded.save(str(tmp_path / "b.ome.zarr"), plugin=PLUGIN)
    for other in (uploaded, *viewer.open(tmp_path / "b.ome.zarr", plugin=PLUGIN)):
        pd.testing.assert_frame_equal(other.features, features)
        np.testing.assert_allclose(
            other.colormap.map(LABELS), layer.colormap.map(LABELS), atol=0.002
        )


def test_features_without_an_index_belong_to_the_label_at_their_position(viewer, image):
    layer = viewer.add_labels(LABELS, features={"class": ["none", "a", "b", "c"]})
    (uploaded,) = viewer.open(bt.upload_labels(viewer, layer, image, "cells").link, plugin=PLUGIN)
    assert uploaded.features.set_index("index")["class"][2] == "b"


def test_long_table_follows_its_layer(viewer, image):
    features = pd.DataFrame({"index": np.arange(20_000), "area": 1.5})
    layer = viewer.add_labels(LABELS, features=features)
    (uploaded,) = viewer.open(bt.upload_labels(viewer, layer, image, "cells").link, plugin=PLUGIN)
    servers.wait_until(lambda: uploaded.features.equals(features))


def test_edited_extract_becomes_a_version_of_its_entire_set(viewer, image):
    layer = viewer.add_labels(LABELS, features={"index": [1, 2, 3], "class": list("abc")})
    (stored,) = viewer.open(bt.upload_labels(viewer, layer, image, "cells").link, plugin=PLUGIN)
    extract = bt.extract(viewer, stored, np.s_[4:6, 2:5])
    assert extract.features["class"].tolist() == ["b"]
    extract.data[0] = 0
    extract.features = extract.features.assign(**{"class": "edited"})
    (version,) = viewer.open(bt.upload_labels(viewer, extract, image, "fixed").link, plugin=PLUGIN)
    expected = LABELS.copy()
    expected[4, 2:5] = 0
    np.testing.assert_array_equal(version.data, expected)
    assert version.features["class"].tolist() == ["a", "edited", "c"]
    client, image_id = (
        get_layer_binding(image).tensor.client,
        image.metadata["biotensor"]["array_id"],
    )
    assert [
        other.name for other in bt.add_layers(ViewerModel(), client, image_id, labels=True)[1:]
    ] == ["fixed"]
    alone = bt.upload_labels(viewer, extract, image, "alone", as_version=False)
    assert np.count_nonzero(bt.open(alone.link)) == 3


@pytest.mark.parametrize(("dtype", "value"), [("u1", 1), ("u2", 60_000), ("u4", 3_000_000_000)])
def test_labels_without_a_listed_color_stay_distinguishable(viewer, dtype, value):
    labels = np.array([[0, value, 2, 3]], dtype)
    colormap = build_colormap({value: (255, 0, 0, 255)}, labels.dtype)
    colors = viewer.add_labels(labels, colormap=colormap).colormap.map(labels)[0].tolist()
    assert colors[:2] == [[0, 0, 0, 0], [1, 0, 0, 1]]
    assert len(set(map(tuple, colors))) == 4


def test_what_an_upload_does_not_store_is_named(viewer):
    layer = viewer.add_labels(LABELS, features={"index": [1]})
    assert list_label_limitations(layer, is_label_set=True) == []
    assert "features" in list_label_limitations(layer, is_label_set=False)[0]
    layer.new_colormap()
    assert list_label_limitations(layer, is_label_set=True) == ["Shuffled colours are not stored."]
