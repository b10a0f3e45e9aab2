"""Layers draw what they have at once, and nothing provisional is ever taken for data."""

import copy
import threading
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import tifffile
import zarr
from napari.settings import get_settings

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from napari_biotensor.core.downsampling import AREA, downsample_array
from napari_biotensor.gui.napari_compat import CanvasHooks
from tests.support import images, servers
from tests.support.window import call_from_napari, get_displayed_pixels

SLOW_LINK = (40, 0.04)
SIDE = 1536
# The values of plane z lie in [1000 * z + 1, 1000 * z + 1000).
STACK = (
    images.make_noise((6, SIDE, SIDE), max_value=999)
    + np.arange(1, 6000, 1000, "u2")[:, None, None]
)
# Averaging makes a placeholder differ from the data in almost every pixel.
LEVELS = [downsample_array(STACK, (1, factor, factor), AREA) for factor in (1, 2, 4)]


@pytest.fixture(scope="module")
def stack_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "stack.zarr"
    return images.write_ome_zarr(path, LEVELS, "zyx", chunks=(1, 256, 256))


def move_camera(window, center, zoom):
    window.viewer.scene.camera.center = center
    window.viewer.scene.camera.zoom = zoom


def get_expected_slice(layer, plane):
    (_, top, left), (_, bottom, right) = layer.corner_pixels
    return LEVELS[layer.data_level][plane, top : bottom + 1, left : right + 1]


def get_status_value(layer, position):
    return call_from_napari(layer.get_value, position)


@pytest.mark.parametrize("is_async", [False, True])
def test_random_moves_never_pass_placeholders_as_data(
    window, open_remote_path, stack_path, is_async
):
    get_settings().experimental.async_ = is_async
    _, (layer,) = open_remote_path(stack_path, *SLOW_LINK)
    viewer, rng = window.viewer, np.random.default_rng(is_async)
    layer.auto_contrast = True
    window.wait_until_loaded()
    contrast_minima, provisional_count = [], 0

    def check_contrast():
        assert layer._slicing_state.hooks.is_final
        contrast_minima.append(layer.contrast_limits[0])

    layer.events.contrast_limits.connect(check_contrast)

    def check_data(plane, y, x):
        np.testing.assert_array_equal(layer.data[0][plane, y, :x], STACK[plane, y, :x])
        np.testing.assert_array_equal(layer.as_layer_data_tuple()[0][2][plane], LEVELS[2][plane])

    def check_extract(plane, y, x):
        extracted = bt.extract(viewer, layer, np.s_[plane : plane + 1, y : y + 9, x : x + 9])
        np.testing.assert_array_equal(extracted.data[0], STACK[plane, y : y + 9, x : x + 9])
        viewer.layers.remove(extracted)

    def check_value(plane, y, x):
        level, value = layer.get_value((plane, y, x))
        assert value == LEVELS[level][plane, y >> level, x >> level]

    def check_screenshot(plane, y, x):
        options = [{}, {"size": (300, 500)}, {"scale": 1.5}][rng.integers(3)]
        native, grabs = window.canvas.canvas.native, []
        grab_framebuffer = native.grabFramebuffer

        def check_and_grab():
            grabs.append(get_displayed_pixels(layer))
            np.testing.assert_array_equal(grabs[0], get_expected_slice(layer, plane))
            return grab_framebuffer()

        with patch.object(native, "grabFramebuffer", check_and_grab):
            viewer.screenshot(flash=False, **options)
        assert grabs

    checks = [check_data, check_extract, check_value, check_screenshot]
    for step in range(24):
        plane, (y, x) = viewer.dims.current_step[0], rng.integers(50, 330, 2) * 4
        if step % 4 == 0:
            get_default_context().chunk_cache.clear()
        if rng.random() < 0.7:
            viewer.dims.set_current_step(0, plane := int(rng.integers(6)))
        move_camera(window, (y, x), rng.choice([0.3, 0.6, 2.5]))
        window.grab_frame()
        for _ in range(rng.integers(1, 4)):
            provisional_count += not layer.loaded
            displayed = get_displayed_pixels(layer)
            assert np.all((displayed == 0) | (displayed // 1000 == plane))
            if result := get_status_value(layer, (plane, y, x)):
                assert result[1] == LEVELS[result[0]][plane, y >> result[0], x >> result[0]]
            window.qtbot.wait(int(rng.integers(1, 90)))
        if step % 2:
            checks[step // 2 % 4](plane, y, x)
    window.wait_until_loaded()
    np.testing.assert_array_equal(get_displayed_pixels(layer), get_expected_slice(layer, plane))
    assert provisional_count > 10 and min(contrast_minima) > 0


def test_figure_export_and_window_screenshot_wait_for_exact_pixels(
    window, open_remote_path, stack_path
):
    _, (layer,) = open_remote_path(stack_path, *SLOW_LINK)
    layer.contrast_limits = 0, 1020
    window.viewer.dims.set_current_step(0, 0)
    figure = window.viewer.export_figure(flash=False)
    np.testing.assert_allclose(figure[..., 0], STACK[0] / 4, atol=1.01)
    window.viewer.dims.set_current_step(0, 4)
    move_camera(window, (300, 300), 2)
    window.viewer.screenshot(canvas_only=False, flash=False)
    np.testing.assert_array_equal(get_displayed_pixels(layer), get_expected_slice(layer, 4))
    assert window.indicator.isHidden()


def test_pan_shows_the_coarse_level_and_then_sharpens_from_the_centre(
    window, open_remote_path, stack_path
):
    _, (layer,) = open_remote_path(stack_path, 10, 0.04)
    move_camera(window, (768, 768), 0.2)
    window.wait_until_loaded()
    move_camera(window, (640, 640), 0.8)
    window.grab_frame()
    assert layer.data_level == 0 and not layer.loaded
    assert np.all(get_displayed_pixels(layer) // 1000 == 2)
    window.wait_until(lambda: get_status_value(layer, (2, 640, 640)))
    assert window.indicator.isVisible() and get_status_value(layer, (2, 1000, 1000)) is None


def test_nearby_planes_are_prefetched_for_a_drag(window, open_remote_path, stack_path):
    proxy, (layer,) = open_remote_path(stack_path, 10, 0.2)
    window.wait_until_loaded()
    window.wait_until(lambda: window.qtbot.wait(500) or proxy.take_byte_counts()[0] < 5000)
    for plane in (5, 4, 0):
        window.viewer.dims.set_current_step(0, plane)
        window.grab_frame()
        assert np.all(get_displayed_pixels(layer) // 1000 == plane)
        assert not layer.loaded


def test_status_bar_shows_a_value_only_where_the_tile_is_exact(
    window, open_remote_path, stack_path
):
    _, (layer,) = open_remote_path(stack_path, 10, 0.04)
    viewer = window.viewer
    move_camera(window, (640, 640), 0.8)
    window.grab_frame()
    viewer.mouse_over_canvas, viewer.cursor.viewbox = True, (0, 0)

    def get_status_text(position):
        viewer.cursor.position = position
        return viewer._calc_status_from_cursor()[0]["value"]

    assert window.wait_until(lambda: get_status_text((2, 640, 640))) == f"0, {STACK[2, 640, 640]}"
    assert get_status_text((2, 1000, 1000)) == "" and not layer.loaded


def test_overview_of_a_file_without_a_pyramid_fills_in(window, open_remote_path, tmp_path):
    path = tmp_path / "flat.tif"
    tile = images.make_noise((512, 512), "u1") | 1
    tifffile.imwrite(
        path, (tile for _ in range(400)), shape=(10240, 10240), dtype="u1", tile=(512, 512)
    )
    _, (layer,) = open_remote_path(path, 2, 0.01)
    assert layer.contrast_limits[1] > 250 and not layer.loaded
    window.wait_until(lambda: get_displayed_pixels(layer).any())
    assert not layer.loaded
    window.wait_until_loaded()
    np.testing.assert_array_equal(get_displayed_pixels(layer), layer.data[layer.data_level])


def test_move_cancels_the_requests_of_the_previous_view(window, open_remote_path, stack_path):
    _, (layer,) = open_remote_path(stack_path, 10, 0.04)
    window.wait_until_loaded()
    move_camera(window, (768, 768), 0.7)
    for plane in (0, 5):
        window.viewer.dims.set_current_step(0, plane)
        window.grab_frame()
    window.wait_until_loaded()
    window.viewer.dims.set_current_step(0, 0)
    assert np.mean(get_displayed_pixels(layer) == get_expected_slice(layer, 0)) < 0.7


def write_rgb_slide(path):
    pixels = images.make_texture((1500, 1300, 3), "u1")
    tifffile.imwrite(path := path.with_suffix(".tif"), pixels, tile=(256, 256), compression="zlib")
    return path, pixels, ""


def write_labels(path):
    pixels = images.make_noise((2, 900, 700), "u4")
    return images.write_ome_zarr(path, pixels, "zyx"), pixels[0], "?open=as-labels"


def write_deep_chunks(path):
    pixels = images.make_noise((20, 510, 501), "f4")
    return images.write_ome_zarr(path, pixels, "zyx", chunks=(16, 63, 63)), pixels[9], ""


def write_complex_values(path):
    pixels = images.make_noise((600, 600), "c8") * 1j
    np.save(path := path.with_suffix(".npy"), pixels)
    return path, np.abs(pixels), ""


@pytest.mark.parametrize(
    "write_file", [write_rgb_slide, write_labels, write_deep_chunks, write_complex_values]
)
def test_last_frame_has_the_exact_pixels(window, open_remote_path, tmp_path, write_file):
    path, expected, options = write_file(tmp_path / "a")
    _, (layer,) = open_remote_path(path, 10, 0.04, options=options)
    move_camera(window, (200, 200), 2)
    layer.visible = False
    get_default_context().chunk_cache.clear()  # The plane may have arrived while it was opened.
    layer.visible = True
    assert not layer.loaded
    window.wait_until_loaded()
    displayed = get_displayed_pixels(layer)
    np.testing.assert_array_equal(displayed, expected[tuple(map(slice, displayed.shape))])


def test_thick_slice_is_projected_as_napari_projects_it(window, open_remote_path, stack_path):
    _, (layer,) = open_remote_path(stack_path, *SLOW_LINK)
    reference = window.viewer.add_image(LEVELS)
    layer.projection_mode = reference.projection_mode = "mean"
    window.viewer.dims.thickness = (2, 0, 0)
    window.viewer.dims.transpose()
    window.wait_until_loaded()
    assert get_displayed_pixels(layer).dtype.kind == "f"
    np.testing.assert_array_equal(get_displayed_pixels(layer), get_displayed_pixels(reference))


def test_rolled_axes_show_only_their_own_plane(window, open_remote_path, stack_path):
    _, (layer,) = open_remote_path(stack_path, *SLOW_LINK)
    window.wait_until_loaded()
    window.viewer.dims.order = (1, 2, 0)
    window.viewer.dims.set_current_step(0, 3)
    window.viewer.dims.set_current_step(1, 76)
    window.grab_frame()
    expected = LEVELS[layer.data_level][:, 76 >> layer.data_level].T
    assert np.all((get_displayed_pixels(layer) == expected) | (get_displayed_pixels(layer) == 0))
    window.wait_until_loaded()
    np.testing.assert_array_equal(get_displayed_pixels(layer), expected)


def test_layer_of_another_vendor_and_its_duplicate_are_progressive(window, upstream):
    link = upstream.add_tensor("a", STACK, "ZYX", chunk=(1, 512, 512))
    (layer,) = window.viewer.open(link, plugin="napari-biotensor")
    duplicate = window.viewer.add_layer(copy.copy(layer))
    move_camera(window, (200, 200), 2)
    window.viewer.dims.set_current_step(0, 5)
    assert not layer.loaded and not duplicate.loaded
    window.wait_until_loaded()
    for current in (layer, duplicate):
        np.testing.assert_array_equal(get_displayed_pixels(current), get_expected_slice(layer, 5))


def test_damaged_tile_is_reported_and_the_others_are_drawn(window, start_server, plane):
    directory, pixels = plane
    (directory / "plane.zarr/.zattrs").write_text(
        (directory / "plane.zarr/.zattrs").read_text()[:-1]
        + ', "omero": {"channels": [{"window": {"start": 0, "end": 4000}}]}}'
    )
    (directory / "plane.zarr/0/1.2").write_bytes(b"damaged")
    (layer,) = window.viewer.open(start_server(directory).get_link(), plugin="napari-biotensor")
    window.wait_until(lambda: window.indicator.error_text.startswith("1 tile of plane"))
    np.testing.assert_array_equal(get_displayed_pixels(layer)[:400], pixels[:400])
    assert get_status_value(layer, (600, 850)) is None
    with pytest.raises(bt.ReadError):
        window.viewer.screenshot()


def test_failed_tiles_are_retried_when_the_server_returns(window, gradient_stack, tmp_path):
    with servers.ServerProcess(gradient_stack, "--state-dir", tmp_path / "state") as server:
        client = bt.connect(server.url)
        (layer,) = bt.add_layers(
            window.viewer, client, servers.wait_until(client.tensors)[0].array_id
        )
        assert window.get_color_at(30, 30) == [10 + 4 * 29] * 3
        server.kill()
        window.viewer.dims.set_current_step(0, 2)
        assert window.get_color_at(30, 30, window.grab_frame()) == [0, 0, 0]
        window.wait_until(lambda: "will be tried again" in window.indicator.error_text)
        server.start()
        window.wait_until_loaded()
        assert layer.visible
        assert window.get_color_at(30, 30, window.grab_frame()) == [10 + 4 * 2] * 3


@pytest.mark.parametrize("ndisplay", [2, 3])
def test_frozen_server_blocks_no_move_and_closing_leaves_nothing(
    window, stack_path, tmp_path, ndisplay, caplog
):
    with servers.ServerProcess(stack_path, "--state-dir", tmp_path / "state") as server:
        client = bt.connect(server.url, timeout=1000)
        array_id = servers.wait_until(client.tensors)[0].array_id
        (removed_layer,) = bt.add_layers(window.viewer, client, array_id)
        (layer,) = bt.add_layers(window.viewer, client, array_id)
        psutil.Process(server.process.pid).suspend()
        window.viewer.dims.set_current_step(0, 0)
        window.viewer.dims.ndisplay = ndisplay
        move_camera(window, (0, 100, 100), 3)
        window.wait_until(window.indicator.isVisible)
        assert not layer.loaded
        window.viewer.layers.remove(removed_layer)
        assert get_displayed_pixels(removed_layer).size == 1
        window.viewer.close()
    window.wait_until(
        lambda: not any(thread.name.startswith("biotensor") for thread in threading.enumerate())
    )
    assert not caplog.records


def test_napari_without_the_hooks_uses_blocking_reads(
    window, open_remote_path, stack_path, monkeypatch
):
    monkeypatch.setattr(CanvasHooks, "supports_viewer", lambda _: False)
    _, (layer,) = open_remote_path(stack_path)
    window.viewer.dims.set_current_step(0, 4)
    np.testing.assert_array_equal(get_displayed_pixels(layer), get_expected_slice(layer, 4))


def test_labels_are_drawn_only_on_the_frames_that_the_image_had(window, start_server, tmp_path):
    pixels = images.make_noise((4, 64, 64), "u1", max_value=9)
    attributes = {"omero": {"channels": [{"window": {"start": 0, "end": 255}}]}}
    store = images.write_ome_zarr(
        tmp_path / "a.zarr", pixels[:2], "tyx", unit=None, attributes=attributes
    )
    running = start_server(store, writable=True)
    running.client.upload(np.ones((2, 64, 64), "u1"), "cells", labels_of=running.get_array_id())
    zarr.open_array(store / "0").append(pixels[2:])
    window.viewer.open(f"{running.get_link()}?open=with-labels", plugin="napari-biotensor")
    window.wait_for_layers(2)
    is_colored = []
    for frame in range(4):
        window.viewer.dims.set_current_step(0, frame)
        window.wait_until_loaded()
        is_colored.append(len(set(window.get_color_at(32, 32)[:3])) > 1)
    assert is_colored == [True, True, False, False]
