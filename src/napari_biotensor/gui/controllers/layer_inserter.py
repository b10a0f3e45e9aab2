"""Adding layers one at a time, because napari blocks the window for each of them."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from napari import Viewer

from napari_biotensor.errors import BiotensorError
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.layer_binding import PixelLayer
from napari_biotensor.layers.loading.layer_data import LayerData
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.viewer.insertion import add_layer, get_layer_manager


class LayerInserter:
    """Adds the layers of one image at a time, and lets the window handle events between them."""

    def __init__(self, viewer: Viewer, runner: TaskRunner) -> None:
        self._viewer = viewer
        self._runner = runner
        self._pending_layers: deque[LayerData] = deque()
        self._on_finished: Callable[[], object] | None = None

    def start_insertion(
        self, requests: Sequence[LayerRequest], on_finished: Callable[[PixelLayer], object]
    ) -> None:
        """Add the first layer now. `on_finished` is called with it after the last layer."""
        self.finish_insertion()
        first, *others = get_layer_manager(self._viewer).prepare_layers(requests)
        layer = add_layer(self._viewer, first)
        self._pending_layers.extend(others)
        self._on_finished = lambda: on_finished(layer)
        self._schedule_next_layer()

    def finish_insertion(self) -> None:
        """Add the pending layers now."""
        while self._pending_layers:
            self._add_next_layer()

    def _add_next_layer(self) -> None:
        if self._pending_layers:
            with suppress(BiotensorError):  # A blocking read has failed, and has been reported.
                add_layer(self._viewer, self._pending_layers.popleft())
            self._schedule_next_layer()

    def _schedule_next_layer(self) -> None:
        if self._pending_layers:
            self._runner.post_to_gui(self._add_next_layer)
        elif on_finished := self._on_finished:
            self._on_finished = None
            on_finished()
