"""When the layers of one window request their tiles, and when they draw them."""

import time
from statistics import mean

from napari import Viewer
from qtpy.QtCore import QObject, QTimer

from napari_biotensor.gui.controllers.playback import PlaybackPacer
from napari_biotensor.gui.napari_compat import CanvasHooks
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.gui.widgets.loading_indicator import LoadingIndicator
from napari_biotensor.layers.loading.layer_binding import PixelLayer, get_layer_binding
from napari_biotensor.layers.napari_compat import connect_before_slicing
from napari_biotensor.layers.progressive import napari_compat
from napari_biotensor.layers.progressive.layer_loader import LayerLoader
from napari_biotensor.layers.progressive.load_starter import LoadStarter
from napari_biotensor.layers.viewer.absent_planes import shows_absent_plane, shows_incomplete_frame
from napari_biotensor.layers.viewer.insertion import get_layer_manager

_MIN_REDRAW_INTERVAL = 0.03
# The interval at which failed tiles are checked for their retry.
_POLL_INTERVAL = 0.25
# In 3-D, the camera must rest this long before its region is refined.
_CAMERA_REST_MS = 150


def supports_progressive_drawing(viewer: Viewer) -> bool:
    """Return whether napari has the hooks for a window. Otherwise layers use blocking reads."""
    has_slicer = napari_compat.supports_synchronous_slicing(viewer)
    return has_slicer and CanvasHooks.supports_viewer(viewer)


class ProgressiveDrawing(QObject):
    """Owns a `LayerLoader` for each bound layer, and advances them together."""

    def __init__(self, viewer: Viewer, runner: TaskRunner, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._runner = runner
        self._volumes = get_layer_manager(viewer).volumes
        self._canvas = canvas = CanvasHooks(viewer)
        self.indicator = LoadingIndicator(canvas.widget)
        self._loaders: dict[PixelLayer, LayerLoader] = {}
        self._starter = LoadStarter()
        self._is_notification_posted = self._is_advancing = False
        self._has_camera_moved = self._has_advanced = False
        self._is_final_frame_drawn = True
        self._draw_start_time = self._next_redraw_time = self._drawn_fraction = 0.0
        self._advance_time = 0.0
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._on_timeout)
        self._camera_timer = QTimer(self, singleShot=True, interval=_CAMERA_REST_MS)
        self._camera_timer.timeout.connect(self._refine_volumes)
        self._playback = PlaybackPacer(viewer, canvas, self)
        self._playback.state_changed.connect(self._notify)
        napari_compat.slice_hooked_layers_synchronously(viewer)
        canvas.connect_draw(self._before_draw, self._after_draw)
        canvas.connect_screenshot(self.finish_loading)
        connect_before_slicing(viewer.layers.events.inserted, self._update_loaders)
        viewer.layers.events.removed.connect(self._update_loaders)
        for emitter in (viewer.scene.camera.events.center, viewer.scene.camera.events.zoom):
            emitter.connect(self._on_camera_moved)
        self._update_loaders()

    def __contains__(self, layer: PixelLayer) -> bool:
        return layer in self._loaders

    def finish_loading(self) -> None:
        """Wait until every layer shows the exact pixels of the camera's view, or raise."""
        self._canvas.update_views()
        self._refine_volumes()
        loaders = self._list_active_loaders()
        for loader in loaders:
            loader.start_target()
        for loader in loaders:
            loader.finish_loading()
        self.indicator.hide()

    def _update_loaders(self) -> None:
        layers = [layer for layer in self._viewer.layers if isinstance(layer, PixelLayer)]
        for layer in self._loaders.keys() - set(layers):
            self._loaders.pop(layer).close()
        for layer in layers:
            binding = None if layer in self._loaders else get_layer_binding(layer)
            if binding and napari_compat.SliceHooks.supports_layer(layer):
                self._loaders[layer] = LayerLoader(self._viewer, layer, binding, self._notify)

    def _list_active_loaders(self) -> list[LayerLoader]:
        return [loader for loader in self._loaders.values() if loader.load]

    def _has_new_loads(self) -> bool:
        return any(loader.is_new for loader in self._loaders.values())

    def _notify(self) -> None:
        """Schedule `_advance`. Any thread may call this method."""
        self._starter.progress.set()
        if not self._is_notification_posted:
            self._is_notification_posted = True
            self._runner.post_to_gui(self._on_notified)

    def _on_notified(self) -> None:
        """Advance now if the view is new or complete, and otherwise at a limited frame rate."""
        self._is_notification_posted = False
        loaders = self._list_active_loaders()
        for loader in loaders:
            if not loader.is_new:
                loader.apply_results()
        is_urgent = self._has_new_loads() or all(
            loader.load and loader.load.target.is_complete for loader in loaders
        )
        self._schedule_advance(0 if is_urgent else self._next_redraw_time - time.monotonic())

    def _schedule_advance(self, seconds: float) -> None:
        interval_ms = max(0, round(seconds * 1000))
        if not self._timer.isActive() or interval_ms < self._timer.remainingTime():
            self._timer.start(interval_ms)

    def _on_timeout(self) -> None:
        """Advance, unless a drawing is about to: that would slice the layers twice."""
        if not self._canvas.is_draw_pending:
            self._advance()
            self._has_advanced = self._canvas.is_draw_pending
        self._update_status()

    def _on_camera_moved(self) -> None:
        self._has_camera_moved = True
        if self._viewer.dims.ndisplay == 3:
            self._camera_timer.start()

    def _refine_volumes(self) -> None:
        self._camera_timer.stop()
        if self._viewer.dims.ndisplay == 3:
            for loader in self._list_active_loaders():
                loader.refine_volume(self._volumes.get_layer_budget(loader.binding.tensor))
            self._notify()

    def _before_draw(self) -> None:
        # The timer may have requested this drawing, just after it has advanced.
        if self._has_camera_moved or not self._has_advanced or self._has_new_loads():
            self._advance()
        self._has_advanced = False
        self._draw_start_time = time.monotonic()

    def _after_draw(self) -> None:
        self._is_final_frame_drawn = all(loader.is_final for loader in self._loaders.values())
        if self._loaders:
            self._runner.post_to_gui(self._on_frame_shown)

    def _on_frame_shown(self) -> None:
        now = time.monotonic()
        # Drawing takes at most half of the time, because it competes with decoding.
        self._next_redraw_time = now + max(_MIN_REDRAW_INTERVAL, now - self._draw_start_time)
        self._update_status()
        if not self._is_final_frame_drawn:  # Tiles may have arrived since the layers were sliced.
            self._on_notified()

    def _advance(self) -> None:
        """Start the new loads, and pass the tiles that have arrived to napari."""
        if self._is_advancing:
            return
        self._is_advancing = True
        try:
            if self._has_camera_moved:
                self._has_camera_moved = False
                self._canvas.update_views()
            loaders = self._list_active_loaders()
            was_loading = not all(loader.is_final for loader in loaders)
            if new_loaders := [loader for loader in loaders if loader.is_new]:
                self._is_final_frame_drawn = False
                self._starter.start_loads(new_loaders)
                if self._viewer.dims.ndisplay == 3:
                    self._camera_timer.start()
            self._advance_time = time.monotonic()
            for loader in loaders:
                if not (loader.is_dragging or loader.is_new):
                    loader.start_target()
                loader.apply_results()
                loader.draw_changes()
            if was_loading:  # The tile under the cursor may have arrived.
                self._viewer.update_status_from_cursor()
            reads = [loader.load.current_read for loader in loaders if loader.load]
            self._drawn_fraction = mean([read.completed_fraction for read in reads] or [1])
        finally:
            self._is_advancing = False

    def _update_status(self) -> None:
        """Update the indicator and playback, and prefetch or schedule the next step."""
        loaders = self._list_active_loaders()
        self._playback.update_gate(loaders, is_drawn=self._is_final_frame_drawn)
        if self._has_new_loads():
            self._schedule_advance(_POLL_INTERVAL)
            return
        if all(loader.is_final for loader in loaders):
            self._starter.should_wait = True
            if absence_text := self._format_absence(loaders):
                self.indicator.show_progress(1.0, absence_text)
            else:
                self.indicator.hide()
            for loader in loaders:
                loader.prefetch_nearby(len(loaders))
            return
        error_text = self._format_absence(loaders) or _format_failures(loaders)
        self.indicator.show_progress(self._drawn_fraction, error_text)
        end_times = [loader.drag_end_time for loader in loaders]
        delays = [end - time.monotonic() for end in end_times if end > self._advance_time]
        self._schedule_advance(min([_POLL_INTERVAL, *delays]))

    def _format_absence(self, loaders: list[LayerLoader]) -> str:
        for loader in loaders:
            if shows_incomplete_frame(self._viewer, loader.layer, loader.binding):
                title = loader.binding.tensor.title
                return f"This frame of {title} may not be completely written yet."
        names = [
            loader.layer.name
            for loader in loaders
            if self._viewer.dims.ndisplay == 2
            and shows_absent_plane(self._viewer, loader.layer, loader.binding)
        ]
        if not names:
            return ""
        return f"No data: this plane of {', '.join(names)} was never acquired, or is damaged."


def _format_failures(loaders: list[LayerLoader]) -> str:
    errors_by_name = {
        loader.layer.name: errors for loader in loaders if (errors := loader.list_errors())
    }
    if not errors_by_name:
        return ""
    name, errors = next(iter(errors_by_name.items()))
    tile_count = sum(map(len, errors_by_name.values()))
    tiles = "1 tile" if tile_count == 1 else f"{tile_count:,} tiles"
    layers = name if len(errors_by_name) == 1 else f"{len(errors_by_name)} layers"
    return f"{tiles} of {layers} failed, and will be tried again. {format_error(errors[0])}"
