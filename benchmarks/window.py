"""Helpers for the benchmarks that use a napari window, and therefore need a display."""

import time

import napari
from qtpy.QtWidgets import QApplication


def open_viewer():
    viewer = napari.Viewer()
    viewer.window.resize(1400, 900)
    run_event_loop(0.5)
    return viewer


def wait_until(condition):
    """Process Qt events until `condition()` is true."""
    while not condition():
        QApplication.processEvents()
        time.sleep(0.001)


def run_event_loop(seconds):
    """Process Qt events for `seconds`."""
    deadline = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > deadline)


def show_region(viewer, layer, region):
    """Centre `region` of `layer` at one screen pixel per pixel, and wait until it is drawn."""
    scale = layer.scale[-2:]
    center = [(span.start + span.stop) / 2 * size for span, size in zip(region, scale, strict=True)]
    viewer.scene.camera.center = center
    viewer.scene.camera.zoom = 1 / scale[0]
    render_view(viewer)


def render_view(viewer):
    """Draw until the view is final, and return whether the first frame was."""
    canvas = viewer.window._qt_viewer.canvas.native
    canvas.repaint()
    was_loaded = all(layer.loaded for layer in viewer.layers)
    QApplication.processEvents()
    wait_until(lambda: all(layer.loaded for layer in viewer.layers))
    canvas.repaint()  # For a NumPy layer, the first repaint only determines which region to read.
    QApplication.processEvents()
    return was_loaded
