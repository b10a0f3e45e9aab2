"""Opening files and folders through napari's own menus, dialogs and drops."""

import numpy as np
import pytest
from napari.components import ViewerModel

import napari_biotensor as bt
from napari_biotensor.gui.dialogs.image_choice import ImageChoiceDialog
from napari_biotensor.gui.napari_compat import get_main_window
from napari_biotensor.gui.widgets.dock import Browser
from napari_biotensor.layers.settings import PLUGIN_NAME
from napari_biotensor.local_server import get_local_server
from tests.formats import cases
from tests.formats.factories import vendors
from tests.support import images, servers
from tests.support.window import drop_on_widget

PIXELS = images.make_noise((3, 40, 50))


@pytest.fixture
def czi_path(tmp_path):
    cases.write_czi(path := tmp_path / "a b#1.CZI", PIXELS)
    return path


@pytest.fixture
def lif_path(tmp_path):
    series = [vendors.make_lif_series(f"S{i}", PIXELS + i, "zyx", {}) for i in range(3)]
    vendors.write_lif(path := tmp_path / "several.lif", *series)
    return path


def test_file_menu_opens_a_file_and_scans_nothing_around_it(window, czi_path):
    np.save(czi_path.with_name("other.npy"), PIXELS)
    window.answer_file_dialog(czi_path)
    window.trigger_menu("File", "Open File(s)...")
    (layer,) = window.wait_for_layers(1)
    np.testing.assert_array_equal(layer.data, PIXELS)
    assert list(layer.scale) == pytest.approx(cases.ZYX_SCALE)
    assert [entry.name for entry in get_local_server().get_client().tensors()] == [czi_path.name]
    assert window.viewer.canvas.overlays.scale_bar.visible


def test_dropped_files_are_added_in_order(window, tmp_path):
    paths = [tmp_path / f"{name}.nd2" for name in "dbca"]
    for index, path in enumerate(paths):
        cases.write_nd2(path, images.make_noise((3, 400 - 90 * index, 50)))
    assert drop_on_widget(window.canvas, urls=[path.as_uri() for path in paths])
    assert [layer.data.shape[1] for layer in window.wait_for_layers(4)] == [400, 310, 220, 130]
    # The last image alone would be centred at 16 µm.
    assert window.viewer.scene.camera.center[-2] == pytest.approx(50, abs=0.5)


def test_file_with_several_images_offers_a_choice(window, lif_path):
    drop_on_widget(window.canvas, urls=[lif_path.as_uri()])
    window.wait_until(lambda: get_main_window(window.viewer).findChildren(ImageChoiceDialog))
    assert window.dialog.image_list.item(2).text() == "S2\n3 planes, 50 × 40"
    window.dialog.image_list.setCurrentRow(2)
    window.click_button(window.dialog.buttons["Open"])
    np.testing.assert_array_equal(window.wait_for_layers(1)[0].data, PIXELS + 2)


def test_script_gets_the_first_of_several_images_with_a_warning(lif_path):
    with pytest.warns(UserWarning, match="3 images"):
        (layer,) = ViewerModel().open(lif_path, plugin=PLUGIN_NAME)
    np.testing.assert_array_equal(layer.data, PIXELS)


def test_plain_directory_opens_the_dock_that_the_menu_opened(window, czi_path):
    window.trigger_menu("Plugins", "Browser")
    assert window.viewer.open(czi_path.parent, plugin=PLUGIN_NAME) == []
    window.wait_for_row(czi_path.name)
    assert get_main_window(window.viewer).findChildren(Browser) == [window.dock]


def test_store_opens_with_its_labels(tmp_path):
    path = images.write_ome_zarr(tmp_path / "data/a.zarr", PIXELS, "zyx")
    images.add_label_set(path, "cells", PIXELS.astype("u1"), "zyx")
    layers = ViewerModel().open(path, plugin=PLUGIN_NAME)
    assert [type(layer).__name__ for layer in layers] == ["Image", "Labels"]
    with pytest.raises(bt.InvalidRequestError, match="is a folder"):
        ViewerModel().open(path.parent, plugin=PLUGIN_NAME)


def test_damaged_file_is_reported_in_the_dock(window, tmp_path):
    (path := tmp_path / "a.nd2").write_bytes(b"not an image")
    drop_on_widget(window.canvas, urls=[path.as_uri()])
    window.wait_for_notification("a.nd2 cannot be read")


def test_view_link_works_after_a_restart(window, czi_path):
    viewer = window.viewer
    (layer,) = viewer.open(czi_path, plugin=PLUGIN_NAME)
    viewer.dims.set_current_step(0, 2)
    link = bt.view_link(viewer, layer)
    viewer.layers.clear()
    get_local_server().stop()
    drop_on_widget(window.canvas, urls=[link])
    np.testing.assert_array_equal(window.wait_for_layers(1)[0].data, PIXELS)
    assert viewer.dims.current_step[0] == 2


def test_dropped_address_of_a_store_without_a_suffix_opens(window, tmp_path):
    images.write_ome_zarr(tmp_path / "data/plate1", PIXELS, "zyx")
    with servers.serve_http(tmp_path / "data") as (address, _):
        drop_on_widget(window.canvas, urls=[f"{address}/plate1"])
        np.testing.assert_array_equal(window.wait_for_layers(1)[0].data, PIXELS)
