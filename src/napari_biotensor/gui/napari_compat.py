"""Every use of napari's private Qt API. Each has a test in `tests/gui/test_napari_compat.py`."""

import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from napari import Viewer
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QMainWindow, QWidget

_WINDOW_ATTRIBUTES = (
    "_screenshot",
    *(
        f"_qt_viewer.canvas.{name}"
        for name in ("screenshot", "on_draw", "native", "_scene_canvas._update_pending")
    ),
    *(
        f"_qt_viewer.dims._animation_thread.{name}"
        for name in ("advance", "axis", "current", "step", "min_point", "max_point", "loop_mode")
    ),
)


class PlaybackPosition(NamedTuple):
    """The axis that is played, the last step that was requested, and the step after that."""

    axis: int
    step: int
    next_step: int


def get_main_window(viewer: Viewer) -> QMainWindow:
    """Return the viewer's window, the parent of the plugin's per-viewer objects."""
    return viewer.window._qt_window


class CanvasHooks:
    """Access to the drawing, the screenshots and the playback of one window."""

    def __init__(self, viewer: Viewer) -> None:
        self._window: Any = viewer.window
        self._canvas = self._window._qt_viewer.canvas
        self._animation = self._window._qt_viewer.dims._animation_thread
        self.widget: QWidget = self._canvas.native

    @staticmethod
    def supports_viewer(viewer: Viewer) -> bool:
        """Return whether this version of napari has everything that the hooks need."""
        try:
            attrgetter(*_WINDOW_ATTRIBUTES)(viewer.window)
        except AttributeError:
            return False
        return True

    @property
    def is_draw_pending(self) -> bool:
        """Whether the canvas will be drawn as soon as the event loop is free."""
        window = self.widget.window().windowHandle()
        is_on_screen = window is not None and window.isExposed() and self.widget.isVisible()
        return bool(is_on_screen and self._canvas._scene_canvas._update_pending)

    def update_views(self) -> None:
        """Give the layers the region and level of the camera. napari does so only after drawing."""
        self._canvas.on_draw(None)

    def connect_draw(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        """Call `before` and `after` around each drawing. `before` can still change the frame."""
        emitter = self._canvas._scene_canvas.events.draw
        emitter.connect(lambda _: before(), position="first")
        emitter.connect(lambda _: after(), position="last")

    def connect_screenshot(self, prepare: Callable[[], None]) -> None:
        """Call `prepare` before each screenshot or figure export, when its size has been set."""
        grab_canvas, grab_window = self._canvas.screenshot, self._window._screenshot

        def take_canvas_screenshot() -> Any:
            prepare()
            return grab_canvas()

        def take_window_screenshot(*args: Any, **kwargs: Any) -> Any:
            arguments = inspect.signature(grab_window).bind(*args, **kwargs).arguments
            if not arguments.get("canvas_only"):
                prepare()
            return grab_window(*args, **kwargs)

        self._canvas.screenshot = take_canvas_screenshot
        self._window._screenshot = take_window_screenshot

    @property
    def playback(self) -> PlaybackPosition | None:
        """The position of the running animation, if there is one."""
        thread = self._animation
        if not thread.isRunning() or thread.axis is None:
            return None
        step = thread.current + thread.step
        if not thread.min_point <= step < thread.max_point:
            reverses = str(thread.loop_mode) == "back_and_forth"
            wrapped_step = thread.min_point if thread.step > 0 else thread.max_point - 1
            step = thread.current - thread.step if reverses else wrapped_step
        return PlaybackPosition(thread.axis, thread.current, step)

    def gate_playback(self, may_advance: Callable[[], bool], on_change: Callable[[], None]) -> None:
        """Let the animation thread take a step only if `may_advance`; napari would skip frames.

        `on_change` is a slot, which is called when playback starts or stops.
        """
        advance = self._animation.advance

        def advance_if_allowed() -> None:
            if may_advance():
                advance()

        self._animation.advance = advance_if_allowed
        self._animation.started.connect(on_change)
        self._animation.finished.connect(on_change)


def is_interactive_close(event: QEvent) -> bool:
    """Return whether the user closes the window, by its frame or a menu, and not a script."""
    frame = inspect.currentframe()
    while frame is not None and "confirm_need" not in frame.f_code.co_varnames:
        frame = frame.f_back
    return bool(event.spontaneous() or (frame and frame.f_locals["confirm_need"]))
