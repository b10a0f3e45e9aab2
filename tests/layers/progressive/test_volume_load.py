"""3-D views: coarse versions first, and detail around the camera, each in its true position."""

import numpy as np
import pytest

from napari_biotensor.layers.viewer import volume_levels
from tests.support import images
from tests.support.window import get_displayed_pixels

SCALE = [2, 0.5, 0.5]
MARKER = np.s_[16:24, 600:616, 200:216]
MARKER_CENTER = np.multiply([19.5, 607.5, 207.5], SCALE)


@pytest.fixture
def volume(tmp_path):
    """The path and the pixels of a dim volume with one bright box."""
    pixels = images.make_noise((32, 1024, 768), "u1", max_value=50)
    pixels[MARKER] = 255
    levels = [pixels[:, ::step, ::step] for step in (1, 2, 4)]
    attributes = {"omero": {"channels": [{"window": {"start": 0, "end": 255}}]}}
    options = {"scale": SCALE, "chunks": (1, 256, 256), "attributes": attributes}
    return images.write_ome_zarr(tmp_path / "a", levels, "zyx", **options), pixels


def find_marker_offset(window):
    """Return the distance of the bright box from the canvas's centre, in world units."""
    window.viewer.canvas.overlays.scale_bar.visible = False  # It is as bright as the marker.
    frame = window.grab_frame()[..., 0]
    center = np.argwhere(frame > 200).mean(0) + 0.5
    return np.abs(center - np.divide(frame.shape, 2)).max() / window.viewer.scene.camera.zoom


def test_coarse_volume_is_shown_first_and_in_position(window, open_remote_path, volume):
    path, pixels = volume
    _, (layer,) = open_remote_path(path, 40, 0.02)
    window.wait_until_loaded()
    window.viewer.dims.ndisplay = 3
    window.viewer.scene.camera.center = MARKER_CENTER
    window.wait_until(lambda: get_displayed_pixels(layer).size > 1)
    assert get_displayed_pixels(layer).size < pixels.size / 8 and not layer.loaded
    assert find_marker_offset(window) < 1.5
    window.wait_until_loaded()
    np.testing.assert_array_equal(get_displayed_pixels(layer), pixels)
    assert find_marker_offset(window) < 1


def test_detail_follows_the_camera(window, open_remote_path, volume, monkeypatch):
    path, pixels = volume
    monkeypatch.setattr(volume_levels, "get_volume_budget", lambda: 3 * 2**20)
    _, (layer,) = open_remote_path(path)
    viewer, camera = window.viewer, window.viewer.scene.camera
    viewer.dims.ndisplay = 3
    window.wait_until_loaded()
    assert get_displayed_pixels(layer).shape == (32, 256, 192)

    def get_value(y, x):
        position = np.multiply([0, y, x], SCALE)
        arguments = {"view_direction": camera.view_direction, "dims_displayed": [0, 1, 2]}
        return layer.get_value(position, world=True, **arguments)

    camera.center, camera.zoom = MARKER_CENTER, 16
    window.wait_until(lambda: get_displayed_pixels(layer).shape[1:] == (192, 192))
    np.testing.assert_array_equal(get_displayed_pixels(layer), pixels[:, 512:704, 128:320])
    assert find_marker_offset(window) < 0.15
    assert [get_value(600, 200), get_value(100, 100)] == [(0, 255), None]
    assert get_value(599, 200)[1] < 50

    camera.center = (30, 40, 40)
    viewer.screenshot(flash=False)
    np.testing.assert_array_equal(get_displayed_pixels(layer), pixels[:, :192, :192])
    viewer.reset_view()
    window.wait_until(lambda: get_displayed_pixels(layer).shape == (32, 256, 192))
