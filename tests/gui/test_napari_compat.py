"""The private napari API that the GUI depends on."""

import numpy as np

from napari_biotensor.gui.napari_compat import CanvasHooks, get_main_window


def test_main_window_contains_the_canvas_and_the_dock(window):
    main_window = get_main_window(window.viewer)
    assert main_window.isAncestorOf(window.canvas)
    assert main_window.isAncestorOf(window.dock)


def test_view_can_be_updated_just_before_it_is_drawn(window):
    assert CanvasHooks.supports_viewer(window.viewer)
    layer = window.viewer.add_image([np.ones((4096, 4096), "u1"), np.ones((1024, 1024), "u1")])
    hooks, levels = CanvasHooks(window.viewer), []

    def update_and_record():
        hooks.update_views()
        levels.append(layer.data_level)

    hooks.connect_draw(update_and_record, lambda: levels.append("drawn"))
    window.viewer.scene.camera.zoom = 5
    assert hooks.is_draw_pending
    window.wait_until(lambda: levels)
    assert levels[:2] == [0, "drawn"]


def test_every_kind_of_screenshot_is_prepared_once(window):
    viewer, calls = window.viewer, []
    viewer.add_image(np.ones((9, 9)))
    CanvasHooks(viewer).connect_screenshot(lambda: calls.append(None))
    viewer.screenshot(flash=False)
    viewer.screenshot(canvas_only=False, flash=False)
    viewer.export_figure(flash=False)
    viewer.export_rois([np.array([[0, 0], [0, 5], [5, 5], [5, 0]])])
    viewer.window.clipboard(flash=False)
    assert len(calls) == 5


def test_playback_advances_only_when_it_is_allowed_to(window):
    window.viewer.add_image(np.ones((9, 4, 4)))
    hooks, positions = CanvasHooks(window.viewer), []

    def allow_first_step():
        positions.append(hooks.playback)
        return len(positions) == 1

    hooks.gate_playback(allow_first_step, window.canvas.update)
    window.canvas.dims.play(0, fps=100)
    window.wait_until(lambda: len(positions) > 5)
    window.canvas.dims.stop()
    assert (positions[0], positions[-1], hooks.playback) == ((0, 4, 5), (0, 5, 6), None)
