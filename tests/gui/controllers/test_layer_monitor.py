"""Open layers whose server fails or whose file changes."""

from contextlib import suppress

import numpy as np
import pytest
from napari.settings import get_settings

import napari_biotensor as bt
from napari_biotensor.layers.progressive.napari_compat import SliceHooks
from tests.support import images, servers

BLACK = [0, 0, 0]


@pytest.mark.parametrize("is_async", [False, True])
def test_failed_blocking_read_hides_the_layer_until_the_server_restarts(
    window, gradient_stack, tmp_path, is_async, qtbot, monkeypatch
):
    if is_async:
        get_settings().experimental.async_ = True
    monkeypatch.setattr(SliceHooks, "supports_layer", lambda _: False)
    with (
        servers.ServerProcess(gradient_stack, "--state-dir", tmp_path / "state") as server,
        qtbot.capture_exceptions(),
    ):
        window.enter_address(server.url)
        window.click_row(gradient_stack.name, double_click=True)
        (layer,) = window.wait_for_layers(1)
        assert window.get_color_at(30, 30) == [10 + 4 * 29] * 3

        server.kill()
        with suppress(bt.ServerUnavailableError):
            window.viewer.dims.set_current_step(0, 2)
        window.wait_for_notification("hidden until it can be read again")
        # Plane 29 must not remain on screen while the slider is at plane 2.
        assert window.get_color_at(30, 30) == BLACK

        server.start()
        window.wait_until(lambda: layer.visible)
        assert window.get_color_at(30, 30) == [10 + 4 * 2] * 3


def test_changed_image_is_reported_and_reload_preserves_the_users_settings(
    connected_window, data_directory
):
    window = connected_window
    window.click_row("well 2.npy", double_click=True)
    (layer,) = window.wait_for_layers(1)
    layer.colormap, layer.units, layer.scale = "red", ("um", "um"), (0.3, 0.3)
    np.save(data_directory / "well 2.npy", np.ones((7, 8), "u2"))
    window.answer_notification("has changed", "Reload")
    window.wait_until(lambda: [layer.data.shape for layer in window.viewer.layers] == [(7, 8)])
    (layer,) = window.viewer.layers
    assert (layer.colormap.name, list(layer.scale)) == ("red", [0.3, 0.3])
    assert layer.units[0] == "micrometer"


def test_reload_shows_the_new_calibration_of_a_file(connected_window, data_directory):
    window, path = connected_window, data_directory / "plane.zarr"
    images.write_ome_zarr(path, images.make_noise((9, 9)), "yx", scale=[0.5, 0.5])
    window.click_row("plane.zarr", double_click=True)
    window.wait_for_layers(1)
    images.write_ome_zarr(path, images.make_noise((9, 9)), "yx", scale=[2, 2])
    window.answer_notification("has changed", "Reload")
    window.wait_until(lambda: [list(layer.scale) for layer in window.viewer.layers] == [[2, 2]])
