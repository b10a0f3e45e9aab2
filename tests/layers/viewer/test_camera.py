"""Opening an image in a viewer that already has layers."""

import numpy as np
import pytest

from tests.support import images


@pytest.fixture
def connected_window(window, start_server, tmp_path):
    """A window whose dock lists four images, with voxel sizes from 1e-5 to 2000 µm."""

    def write_image(name, value, voxel_size):
        pixels = np.full((2, 9, 40, 40), value, "u2")
        pixels[..., 0, 0] = 0
        pixels[..., -1, -1] = 100
        pixels[:, 0] = 0
        sizes = {f"PhysicalSize{axis}": voxel_size for axis in "ZYX"}
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        images.write_ome_tiff(path, pixels, "CZYX", Channel={"Name": ["DAPI", "GFP"]}, **sizes)

    write_image("brain.ome.tif", 100, 2000.0)
    write_image("cell.ome.tif", 10, 0.1)
    write_image("other cell.ome.tif", 10, 0.1)
    write_image("protein.ome.tif", 10, 1e-5)
    window.enter_address(start_server(tmp_path / "data").url)
    return window


def test_camera_moves_to_new_image_unless_its_extent_matches_an_open_image(connected_window):
    window, viewer = connected_window, connected_window.viewer
    window.click_row("cell.ome.tif", double_click=True)
    window.wait_for_layers(2)
    expected_color = window.get_color_at(2, 2)
    viewer.layers.clear()

    window.click_row("brain.ome.tif", double_click=True)
    window.wait_for_layers(2)
    window.click_row("cell.ome.tif", double_click=True)
    assert [layer.name for layer in window.wait_for_layers(4)][1:3] == ["GFP", "DAPI (cell)"]
    assert viewer.dims.point[0] == pytest.approx(0.4)
    zoom = viewer.scene.camera.zoom
    assert 4 * zoom == pytest.approx(0.95 * min(window.take_screenshot().shape[:2]), rel=0.02)
    assert window.get_color_at(2, 2) == expected_color

    viewer.scene.camera.zoom = 3 * zoom
    window.click_row("other cell.ome.tif", double_click=True)
    window.wait_for_layers(6)
    assert viewer.scene.camera.zoom == pytest.approx(3 * zoom)


def test_image_whose_scale_would_overflow_a_slider_is_rejected(connected_window):
    window = connected_window
    window.click_row("brain.ome.tif", double_click=True)
    window.wait_for_layers(2)
    window.click_row("protein.ome.tif", double_click=True)
    window.wait_for_notification("differ too much in scale")
    assert len(window.viewer.layers) == 2
