"""An end-to-end workflow across the catalog, the layer commands and their dialogs."""

import numpy as np
import tifffile
from qtpy.QtWidgets import QFileDialog

from tests.support import images, servers


def test_labels_from_an_extracted_region_are_uploaded_and_survive_a_server_restart(
    window, tmp_path, monkeypatch
):
    viewer = window.viewer
    slide_path = tmp_path / "slide.ome.tif"
    images.write_ome_tiff(
        slide_path,
        images.make_noise((3000, 2500), "u1"),
        "YX",
        PhysicalSizeX=0.25,
        PhysicalSizeY=0.25,
    )
    monkeypatch.setattr(
        QFileDialog,
        "getSaveFileName",
        lambda *_, **__: (str(tmp_path / "region"), "OME-TIFF (*.ome.tif)"),
    )
    state_directory = tmp_path / "state"
    with servers.ServerProcess(slide_path, "--writable", "--state-dir", state_directory) as server:
        window.enter_address(server.url)
        window.click_row("slide.ome.tif", double_click=True)
        (image_layer,) = window.wait_for_layers(1)
        # In µm. The rectangle encloses the pixels [1000:1400, 2000:2300].
        shapes = viewer.add_shapes(
            [[[249.9, 499.9], [349.9, 574.9]]], shape_type="rectangle", units=image_layer.units
        )
        window.choose_action(window.dock.layer_menu, "Extract…")
        assert window.dialog.region_combo.currentText() == "Current view"
        window.click_button(window.dialog.buttons["Cancel"])
        shapes.selected_data = {0}
        window.choose_action(window.dock.layer_menu, "Extract…")
        assert window.dialog.message_label.text() == "400 × 300 pixels, 117 KiB."
        window.click_button(window.dialog.buttons["Save as file…"])
        window.wait_for_notification("Saved")

        window.choose_action(window.dock.layer_menu, "Extract…")
        window.click_button(window.dialog.buttons["Add as layer"])
        extracted_layer = window.wait_for_layers(3)[-1]
        viewer.add_labels(
            extracted_layer.data > 200,
            name="bright",
            scale=extracted_layer.scale,
            translate=extracted_layer.translate,
            units=extracted_layer.units,
        )
        window.choose_action(window.dock.layer_menu, "Upload layer…")
        window.click_button(window.dialog.buttons["Upload"])
        window.wait_for_notification("bright is uploaded")

        viewer.layers.clear()
        server.kill()
        server.start()
        window.wait_until(lambda: window.get_row("slide.ome.tif").children)
        window.choose_action(window.dock.selection_menu, "Open with labels")
        image_layer, labels_layer = window.wait_for_layers(2)
        actual_mask = np.asarray(labels_layer.data[0])

    region = np.s_[1000:1400, 2000:2300]
    region_pixels = tifffile.imread(slide_path)[region]
    expected_mask = np.zeros((3000, 2500), bool)
    expected_mask[region] = region_pixels > 200
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "region.ome.tif"), region_pixels)
    np.testing.assert_array_equal(actual_mask, expected_mask)
    np.testing.assert_array_equal(labels_layer.extent.world, image_layer.extent.world)
    assert str(labels_layer.units[0]) == "micrometer"
    assert actual_mask.sum() * labels_layer.scale.prod() == expected_mask.sum() * 0.25**2
