"""The commands of the Layer menu that have no dialog."""

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication

import napari_biotensor as bt
from tests.support import servers
from tests.support.window import drop_on_widget


@pytest.mark.parametrize("ndisplay", [2, 3])
def test_view_link_reproduces_the_canvas_in_a_second_viewer(
    make_window, data_directory, tmp_path, ndisplay
):
    first_window, second_window = make_window(), make_window()
    with servers.ServerProcess(data_directory, "--state-dir", tmp_path / "state") as server:
        first_window.enter_address(server.url)
        first_window.click_row("cells.zarr")
        first_window.choose_action(first_window.dock.selection_menu, "Open with labels")
        hidden_layer, visible_layer, _ = first_window.wait_for_layers(3)
        hidden_layer.visible = False
        visible_layer.contrast_limits = (500, 2500)
        visible_layer.gamma = 0.8
        first_window.viewer.dims.set_current_step(0, 2)
        first_window.viewer.dims.ndisplay = ndisplay
        first_window.wait_until(lambda: visible_layer.visible)
        camera = first_window.viewer.scene.camera
        camera.center = (2, 12, 30)
        camera.zoom = 21
        if ndisplay == 3:
            camera.angles = (10, 20, 30)
        first_window.choose_action(first_window.dock.layer_menu, "Copy link to this view")
        link = QApplication.clipboard().text()
        bt.keep_offline(link)

        second_layers = second_window.viewer.layers
        for is_offline in (False, True):
            if is_offline:
                server.kill()
            second_layers.clear()
            assert second_window.dock  # Opens the dock, so that both canvases have the same size.
            drop_on_widget(second_window.canvas, urls=[link])
            second_window.wait_until(
                lambda: [layer.visible for layer in second_layers] == [False, True, True]
            )
            # Qt updates a window's layout only when it next processes events.
            second_window.wait_until(
                lambda: (
                    first_window.take_screenshot().shape == second_window.take_screenshot().shape
                )
            )
            expected = first_window.take_screenshot().astype(int)
            actual = second_window.take_screenshot()
            assert expected.std() > 10
            assert np.abs(expected - actual).mean() < 1
