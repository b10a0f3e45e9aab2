"""The napari application that `napari-biotensor view` starts."""

import gc
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from napari_biotensor.errors import BiotensorError

if TYPE_CHECKING:
    from napari import Viewer

_QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")
# Loading counts as complete after this long without activity.
_IDLE_DELAY_SECONDS = 1.5
_POLL_INTERVAL_SECONDS = 0.005


def run_application(address: str, screenshot_path: Path | None) -> None:
    """Run napari with `address` open. With `screenshot_path`, save a screenshot and exit."""
    if not any(map(find_spec, _QT_BINDINGS)):
        raise BiotensorError(
            f"napari needs Qt, but none of {', '.join(_QT_BINDINGS)} is installed: "
            'pip install "napari[pyqt6]".'
        )
    import napari

    viewer = start_viewer(address)
    if screenshot_path is None:
        napari.run()
        return
    try:
        _wait_until_idle(viewer)
        viewer.screenshot(str(screenshot_path), canvas_only=False, flash=False)
    finally:
        viewer.close()
    print(f"Saved {screenshot_path.absolute()}")


def create_viewer() -> "Viewer":
    """Create a viewer with the browser dock and a scale bar."""
    import napari
    from napari.settings import get_settings

    from napari_biotensor.gui.controllers.viewer import get_viewer_controller
    from napari_biotensor.gui.napari_compat import get_main_window

    is_first_start = get_settings().application.window_size is None
    viewer = napari.Viewer()
    if is_first_start:  # napari's default window size leaves little canvas next to the dock.
        screen = get_main_window(viewer).screen().availableGeometry()
        width = min(screen.width() * 9 // 10, 1600)
        height = min(screen.height() * 9 // 10, 1000)
        center = screen.center()
        viewer.window.set_geometry(center.x() - width // 2, center.y() - height // 2, width, height)
    viewer.canvas.overlays.scale_bar.visible = True
    get_viewer_controller(viewer).show_browser()
    # These objects live until exit, and a full collection of them blocks the GUI thread for 0.2 s.
    gc.freeze()
    return viewer


def start_viewer(address: str) -> "Viewer":
    """Create a viewer and open `address`, a link or a path. If it is empty, open the samples."""
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    viewer = create_viewer()
    browser = get_viewer_controller(viewer).show_browser()
    if address:
        browser.open_address(address)
    else:
        browser.connection.show_samples(open_first=True)
    return viewer


def _wait_until_idle(viewer: "Viewer") -> None:
    """Process events until nothing has been loading for `_IDLE_DELAY_SECONDS`.

    Raise `BiotensorError` on an error notification, or on a question, which no user can answer.
    """
    from qtpy.QtWidgets import QApplication

    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    notifications = get_viewer_controller(viewer).notifications.notifications
    last_busy_time = time.monotonic()
    while time.monotonic() - last_busy_time < _IDLE_DELAY_SECONDS:
        QApplication.processEvents()
        time.sleep(_POLL_INTERVAL_SECONDS)
        for notification in notifications.values():
            if notification.severity in ("error", "question"):
                raise BiotensorError(notification.text)
        is_loading = not all(layer.loaded for layer in viewer.layers if layer.visible)
        is_busy = any(notification.severity == "busy" for notification in notifications.values())
        if is_loading or is_busy:
            last_busy_time = time.monotonic()
