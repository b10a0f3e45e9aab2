"""A viewer beside a process that acquires."""

import subprocess
import sys

import numpy as np
import pytest
from napari.components import ViewerModel
from numpy.testing import assert_array_equal

from napari_biotensor.errors import ReadError
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support.acquisition import MODES, AcquisitionWriter, make_frame
from tests.support.window import get_displayed_pixels


def open_acquisition(window, directory, mode, frame_count=2):
    writer = AcquisitionWriter(directory, mode)
    for index in range(frame_count):
        writer.write_frame(index)
    window.enter_address(writer.path)
    layers = window.wait_for_layers(2)
    window.wait_until_loaded()
    return writer, layers


@pytest.mark.parametrize("mode", MODES)
def test_follower_shows_only_complete_frames_of_a_writer_process(window, tmp_path, mode):
    _, layers = open_acquisition(window, tmp_path / "data", mode)
    viewer, camera = window.viewer, window.viewer.scene.camera
    layers[0].contrast_limits = (3, 333)
    camera.zoom *= 0.9
    view = camera.center, camera.zoom
    window.wait_until(window.dock.follow_checkbox.isVisible)
    window.dock.follow_checkbox.click()
    shown = []

    def record_frame(_=None):
        if all(layer.loaded for layer in layers):
            frame = [get_displayed_pixels(layer).copy() for layer in layers]
            shown.append(
                (viewer.dims.current_step[0], frame, all(layer.visible for layer in layers))
            )

    window.canvas.canvas._scene_canvas.events.draw.connect(record_frame, position="last")
    command = [sys.executable, "-m", "tests.support.acquisition", tmp_path / "data", mode]
    with subprocess.Popen([*command, "2", "8", "0.35", "0.1"], stdout=subprocess.DEVNULL) as writer:
        window.wait_until(lambda: shown and shown[-1][0] == 9)
    assert writer.returncode == 0
    indices = [index for index, _, _ in shown]
    assert indices == sorted(indices) and len(set(indices)) > 2
    for index, frame, is_visible in shown:
        step = 64 // len(frame[0])
        assert_array_equal(frame, make_frame(index)[:, ::step, ::step])
        assert is_visible
    assert list(viewer.layers) == layers
    assert (list(layers[0].contrast_limits), camera.center, camera.zoom) == ([3, 333], *view)
    assert window.get_notification_texts() == []


def test_slider_grows_without_moving_or_fetching_again(window, tmp_path, start_remote_server):
    writer = AcquisitionWriter(tmp_path / "data", "append")
    for index in range(3):
        writer.write_frame(index)
    proxy, client = start_remote_server(writer.path, 100, 0.2)
    layer, _ = window.viewer.open(f"{proxy.url}/{client.tensors()[0].array_id}", plugin=PLUGIN_NAME)
    window.wait_until_loaded()
    loaded_states = []
    layer.events.data.connect(lambda _: loaded_states.append(layer.loaded))
    writer.write_frame(3)
    writer.write_channel(4, 0)
    window.wait_until(lambda: window.viewer.dims.nsteps[0] == 5)
    assert window.viewer.dims.current_step[0] == 1
    assert loaded_states and all(loaded_states)
    window.viewer.dims.set_current_step(0, 4)
    window.wait_until(lambda: "may not be completely written" in window.indicator.error_text)
    writer.write_channel(4, 1)
    window.wait_until(lambda: get_layer_binding(layer).tensor.info.frames.complete_count == 5)
    window.wait_until(window.indicator.isHidden)
    window.wait_until_loaded()
    assert_array_equal(window.viewer.layers[1].data[0][4], make_frame(4)[1])
    window.answer_notification("has new frames", "Follow latest")
    writer.write_frame(5)
    window.wait_until(lambda: window.viewer.dims.current_step[0] == 5)


def test_slider_of_hidden_layers_grows(window, tmp_path):
    writer = AcquisitionWriter(tmp_path / "data", "append")
    for index in range(2):
        writer.write_frame(index)
    for layer in window.viewer.open(writer.path, plugin=PLUGIN_NAME):
        layer.visible = False
    writer.write_frame(2)
    window.wait_until(lambda: window.viewer.dims.nsteps[0] == 3)


def test_series_of_one_frame_gets_a_slider(window, tmp_path):
    writer, _ = open_acquisition(window, tmp_path / "data", "series", frame_count=1)
    writer.write_frame(1)
    window.wait_until(lambda: [layer.ndim for layer in window.viewer.layers] == [3, 3])


@pytest.mark.parametrize("mode", ["append", "series"])
def test_rewrite_offers_reload_which_replaces_the_layers(window, tmp_path, mode):
    writer, layers = open_acquisition(window, tmp_path / "data", mode)
    writer.write_channel(0, 1, make_frame(7)[1])
    window.answer_notification("has changed", "Reload")
    window.wait_until(
        lambda: len(window.viewer.layers) == 2 and layers[1] not in window.viewer.layers
    )
    layer = window.viewer.layers[1]
    assert_array_equal(
        np.asarray(layer.data[0] if layer.multiscale else layer.data)[0], make_frame(7)[1]
    )


def test_preallocated_store_opens_on_a_complete_frame_without_a_window(plugin, tmp_path):
    writer = AcquisitionWriter(tmp_path / "data", "preallocated")
    writer.write_frame(0)
    viewer = ViewerModel()
    layers = viewer.open(writer.path, plugin=PLUGIN_NAME)
    assert viewer.dims.current_step[0] == 0
    assert [layer.visible for layer in layers] == [True, True]
    with pytest.raises(ReadError, match=r"Frame 49 .* not completely written"):
        np.asarray(layers[0].data[0])
