"""Playback that shows every plane, exact, as soon as it has arrived."""

from collections.abc import Sequence

from napari import Viewer
from qtpy.QtCore import QObject, Signal

from napari_biotensor.gui.napari_compat import CanvasHooks
from napari_biotensor.layers.progressive.layer_loader import LayerLoader


class PlaybackPacer(QObject):
    """Holds napari's animation until the current frame is drawn and the next one is loaded."""

    # Playback has started or stopped.
    state_changed = Signal()

    def __init__(self, viewer: Viewer, canvas: CanvasHooks, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._canvas = canvas
        # These are read by the animation thread. The step is that of the frame on screen.
        self._has_layers = False
        self._releasable_step: int | None = None
        self._requested_step: int | None = None
        canvas.gate_playback(self._may_advance, self._on_state_changed)

    def update_gate(self, loaders: Sequence[LayerLoader], *, is_drawn: bool) -> None:
        """Load the next frame of `loaders`. `is_drawn` tells whether the final slices are shown."""
        dims, position = self._viewer.dims, self._canvas.playback
        self._has_layers, self._releasable_step = bool(loaders), None
        if position is None or position.axis >= dims.ndim:
            for loader in loaders:
                loader.stop_playback()
            return
        point, axis_range = list(dims.point), dims.range[position.axis]
        point[position.axis] = axis_range.start + position.next_step * axis_range.step
        if position.step != dims.current_step[position.axis]:
            # Outside the range to play, there is no frame to wait for.
            is_requested = position.step == self._requested_step
            self._releasable_step = None if is_requested else position.step
        elif all(loader.is_final for loader in loaders):
            is_loaded = [loader.load_next_frame(point) for loader in loaders]
            if is_drawn and all(is_loaded):
                self._releasable_step = position.step

    def _may_advance(self) -> bool:
        position = self._canvas.playback
        if position and self._has_layers:
            if position.step != self._releasable_step:
                return False
            self._requested_step = position.next_step
        return True

    def _on_state_changed(self) -> None:
        self._requested_step = None
        self.state_changed.emit()
