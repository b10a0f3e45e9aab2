"""Saving layers with File > Save and `layer.save`."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QProgressDialog, QPushButton

import napari_biotensor as bt
from napari_biotensor.core.downsampling import AREA, downsample_array
from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support import images, validation

PIXELS = images.make_noise((2, 1100, 2301))
GEOMETRY = {"scale": (2, 0.5, 0.25), "translate": (4, -8, 16), "units": ("um",) * 3}


def open_file(path):
    return ViewerModel().open(path, plugin=PLUGIN_NAME)


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.ome.tif"])
def test_layers_become_the_channels_of_a_pyramid(tmp_path, name):
    viewer = ViewerModel()
    lazy_pixels = da.from_array(PIXELS + 1, chunks=(2, 300, 700))
    viewer.add_image(PIXELS, name="DNA <b>", colormap="blue", **GEOMETRY)
    viewer.add_image(
        [lazy_pixels, lazy_pixels[:, ::2, ::2]], name="GFP", colormap="green", **GEOMETRY
    )
    assert viewer.layers.save(str(tmp_path / name), plugin=PLUGIN_NAME) == [str(tmp_path / name)]
    assert [path.name for path in tmp_path.glob("*a.ome*")] == [name]
    for saved, layer, pixels in zip(
        open_file(tmp_path / name), viewer.layers, (PIXELS, PIXELS + 1), strict=True
    ):
        assert (saved.name, saved.units) == (layer.name, layer.units)
        np.testing.assert_array_equal(saved.colormap.map([1.0]), layer.colormap.map([1.0]))
        np.testing.assert_allclose(saved.data_to_world([1, 5, 7]), layer.data_to_world([1, 5, 7]))
        assert len(saved.data) == 3
        for level in saved.data:
            np.testing.assert_array_equal(level, pixels)
            pixels = downsample_array(pixels, (1, 2, 2), AREA)
    if name.endswith(".tif"):
        with tifffile.TiffFile(tmp_path / name) as tiff:
            assert len(tiff.series[0].levels) == 3


def test_labels_are_saved_inside_their_image(tmp_path):
    viewer, labels = ViewerModel(), (PIXELS % 3 * 100).astype("u4")
    viewer.add_image(PIXELS, **GEOMETRY)
    colors = {None: "gray", 100: "red", 200: "blue"}
    viewer.add_labels(labels, name="../cells", colormap=colors, **GEOMETRY)
    viewer.layers.save(str(tmp_path / "a.zarr"), plugin=PLUGIN_NAME)
    validation.assert_valid_ome_zarr(tmp_path / "a.zarr")
    _, saved = open_file(tmp_path / "a.zarr")
    np.testing.assert_array_equal(saved.data[0], labels)
    np.testing.assert_array_equal(saved.data[2], labels[:, ::4, ::4])
    assert list(saved.translate) == [4, -8, 16] and list(saved.get_color(200)) == [0, 0, 1, 1]
    with pytest.raises(bt.BiotensorError, match="not both"):
        viewer.layers.save(str(tmp_path / "a.ome.tif"), plugin=PLUGIN_NAME)


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.tif"])
def test_rgb_layer_stays_rgb(tmp_path, name):
    pixels = images.make_noise((1200, 70, 3), "u1", max_value=255)
    Image(pixels, rgb=True).save(str(tmp_path / name), plugin=PLUGIN_NAME)
    (saved,) = open_file(tmp_path / name)
    assert saved.rgb
    np.testing.assert_array_equal(saved.data[0], pixels)


def test_failed_save_leaves_what_was_there(tmp_path):
    def fail_block(block):
        raise bt.ReadError("damaged")

    damaged = da.zeros((9, 9), dtype="u1").map_blocks(fail_block, meta=np.zeros((0, 0), "u1"))
    layer = Image(damaged, contrast_limits=(0, 1), visible=False)
    (tmp_path / "a.tif").write_text("old")
    with pytest.raises(bt.ReadError):
        layer.save(str(tmp_path / "a.tif"), plugin=PLUGIN_NAME)
    assert (tmp_path / "a.tif").read_text() == "old"
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS[0, :4])
    with pytest.raises(bt.BiotensorError, match="already exists"):
        Image(PIXELS).save(str(tmp_path / "a.zarr"), plugin=PLUGIN_NAME)


def test_layers_at_different_positions_are_not_merged(tmp_path):
    viewer = ViewerModel()
    viewer.add_image(PIXELS)
    viewer.add_image(PIXELS, translate=(0, 0, 1))
    with pytest.raises(bt.BiotensorError, match="differ in their shape, axes or position"):
        viewer.layers.save(str(tmp_path / "a.zarr"), plugin=PLUGIN_NAME)


def test_file_menu_saves_the_layers_of_a_server(window, quadrant_server, tmp_path):
    layers = window.viewer.open(quadrant_server.get_link(), plugin=PLUGIN_NAME)
    window.answer_file_dialog(tmp_path / "saved", "OME-Zarr")
    window.trigger_menu("File", "Save All Layers")
    for saved, layer in zip(open_file(tmp_path / "saved.ome.zarr"), layers, strict=True):
        assert (saved.name, list(saved.translate)) == (layer.name, [0, 100, 200])
        np.testing.assert_array_equal(saved.data[0], layer.data[0])


@pytest.mark.filterwarnings("always:It was cancelled", "ignore:.*did not return any written")
def test_cancelled_save_leaves_nothing(window, tmp_path):
    def cancel_when_started():
        dialog = QApplication.activeModalWidget()
        if isinstance(dialog, QProgressDialog) and " of " in dialog.labelText():
            window.click_button(dialog.findChild(QPushButton))
        else:
            QTimer.singleShot(10, cancel_when_started)

    terabyte = da.ones((2**16, 4096, 4096), dtype="u1", chunks=(1, 4096, 4096))
    window.viewer.add_image(terabyte, contrast_limits=(0, 1), visible=False)
    (directory := tmp_path / "output").mkdir()
    window.answer_file_dialog(directory / "a.ome.zarr", "OME-Zarr")
    cancel_when_started()
    with pytest.raises(OSError, match="cancelled"):
        window.canvas._save_layers_dialog()
    assert not list(directory.iterdir())


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([("labels", "u1", 2), ("labels", "u1", 2)], "only with their image"),
        ([("image", "u1", 3), ("image", "u1", 3)], "channels of its own"),
        ([("image", "i8", 2), ("image", "f4", 2)], "No dtype holds"),
    ],
)
def test_layers_that_one_file_cannot_hold_are_refused(tmp_path, layers, message):
    viewer = ViewerModel()
    for layer_type, dtype, ndim in layers:
        getattr(viewer, f"add_{layer_type}")(np.ones((40, 40, 3)[:ndim], dtype))
    with pytest.raises(bt.BiotensorError, match=message):
        viewer.layers.save(str(tmp_path / "a.zarr"), plugin=PLUGIN_NAME)
    assert not (tmp_path / "a.zarr").exists()
