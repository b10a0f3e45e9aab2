"""Extracting the region that the canvas displays."""

from itertools import chain

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import images


def test_extract_defaults_to_the_current_view(connected_window):
    window = connected_window
    window.click_row("well 2.npy", double_click=True)
    (image_layer,) = window.wait_for_layers(1)
    camera = window.viewer.scene.camera
    camera.center = (20, 30)
    camera.zoom = 40
    height, width = np.divide(window.take_screenshot().shape[:2], 40)
    extracted_layer = bt.extract(window.viewer, image_layer)
    assert extracted_layer.data.shape == pytest.approx((height, width), abs=1.01)
    np.testing.assert_array_equal(extracted_layer.extent.world.mean(0), (20, 30))


def test_dialog_extracts_ranges_of_time_points_and_planes(window, open_remote_path, tmp_path):
    pixels = images.make_noise((5, 7, 20, 30))
    path = images.write_ome_zarr(tmp_path / "a", pixels, "tzyx", scale=[10, 2, 1, 1])
    open_remote_path(path)
    window.viewer.scene.camera.zoom = 2
    window.choose_action(window.dock.layer_menu, "Extract…")
    dialog = window.dialog
    assert dialog.message_label.text().startswith("1 × 1 × 20 × 30 pixels")
    for field, value in zip(chain(*dialog.range_fields.values()), (1, 3, 6, 4), strict=True):
        field.setValue(value)
    window.click_button(dialog.buttons["Add as layer"])
    extracted_layer = window.wait_for_layers(2)[1]
    np.testing.assert_array_equal(extracted_layer.data, pixels[1:4, 4:7])
    assert extracted_layer.translate.tolist() == [10, 8, 0, 0]
