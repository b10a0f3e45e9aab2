"""The progressive loading of one layer."""

import time
from collections.abc import Callable, Sequence
from threading import Event

import numpy as np
from napari.components import ViewerModel

from napari_biotensor.client.arrays.dask_array import TensorArray
from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.scheduling.requests import ChunkRequest, Priority
from napari_biotensor.client.scheduling.scheduler import ChunkScheduler
from napari_biotensor.core.grid import Pixels
from napari_biotensor.errors import ContentChangedError, NotFoundError
from napari_biotensor.layers.loading.display_reader import DisplayReader
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    get_layer_binding,
)
from napari_biotensor.layers.progressive.napari_compat import SliceContent, SliceHooks, SliceKey
from napari_biotensor.layers.progressive.plane_load import PlaneLoad
from napari_biotensor.layers.progressive.plane_prefetch import prefetch_previews
from napari_biotensor.layers.progressive.thumbnail_load import ThumbnailLoad
from napari_biotensor.layers.progressive.view_load import Center, ViewLoad, ViewRead
from napari_biotensor.layers.progressive.volume_load import VolumeLoad
from napari_biotensor.layers.viewer import coordinates

_POLL_INTERVAL = 0.1
# Slices that replace each other within this time belong to a drag, which has ended when the next
# slice is overdue by the margin.
_MAX_DRAG_INTERVAL = 0.3
_DRAG_END_MARGIN = 0.06
# A connection on which a view takes longer is worth prefetching previews for.
_MIN_SLOW_SECONDS = 0.05


class LayerLoader:
    """The `SliceSource` of a bound layer. GUI thread only, except that any thread calls `notify`.

    Slicing only creates a load. Its owner starts it, and calls `apply_results` after `notify`.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        layer: PixelLayer,
        binding: LayerBinding,
        notify: Callable[[], None],
    ) -> None:
        self.layer = layer
        self.binding = binding
        self.load: ViewLoad | None = None
        # Whether `load` has not been started.
        self.is_new = False
        # The time until which the plane or level counts as being dragged.
        self.drag_end_time = 0.0
        self._viewer = viewer
        self._notify = notify
        self._progress = Event()
        self._load_identity: object = None
        self._plane_identity: object = None
        self._started_plane_identity: object = None
        self._plane_change_time = 0.0
        self._content: SliceContent | None = None
        self._array: TensorArray | None = None
        self._key: SliceKey = ()
        self._needs_redraw = self._needs_prefetch = False
        # They are cancelled once their successors have joined the fetches that they share.
        self._replaced_loads: list[ViewLoad] = []
        self._prefetches: list[ChunkRequest] = []
        self._thumbnail = ThumbnailLoad(self._report_progress)
        self._next_frame: ViewRead | None = None
        self.hooks = SliceHooks(layer, self)
        layer.events.visible.connect(self._on_visibility_changed)

    @property
    def is_final(self) -> bool:
        return self.hooks.is_final

    @property
    def is_dragging(self) -> bool:
        return time.monotonic() < self.drag_end_time

    @property
    def scheduler(self) -> ChunkScheduler:
        return self.binding.tensor.client.connection.traffic.downloads

    def close(self) -> None:
        """Cancel all requests, and restore the layer's ordinary slicing."""
        self.layer.events.visible.disconnect(self._on_visibility_changed)
        self.stop_loading()
        self.hooks.remove()

    def accepts_data(self) -> bool:
        binding = get_layer_binding(self.layer)
        self.binding = binding or self.binding
        return binding is not None

    def read_slice(
        self, array: TensorArray, key: SliceKey, displayed_axes: Sequence[int], *, is_volume: bool
    ) -> SliceContent:
        view = _select_view(array, key)
        identity = view.name, sorted(displayed_axes), is_volume
        if self.load is None or identity != self._load_identity:
            if self.load and not self.is_new:
                self._replaced_loads.append(self.load)
            self._load_identity, self._array, self._key = identity, array, key
            if is_volume:
                self.load = VolumeLoad(
                    self.binding, view, key, displayed_axes, self._report_progress
                )
            else:
                self.load = PlaneLoad(
                    self.binding.tensor,
                    self._create_read(view),
                    displayed_axes,
                    self._report_progress,
                )
            self.is_new = self._needs_prefetch = True
            self._plane_identity = (
                view.reader.name,
                [item for axis, item in enumerate(key) if axis not in displayed_axes],
            )
            self._notify()
        self._needs_redraw = False
        self._content = self.load.get_content()
        return self._content

    def read_thumbnail(self, array: TensorArray, key: SliceKey) -> Pixels:
        view = _select_view(array, key)
        assert self.load and self._content
        if isinstance(self.load, VolumeLoad) or view.name == self.load.target.view.name:
            return self._thumbnail.reduce_pixels(self._content.pixels, key)
        return self._thumbnail.read_pixels(self.binding, view, key)

    def get_level_grid(self, array: TensorArray) -> tuple[Sequence[float], Sequence[float]] | None:
        reader = array.lazy_view.reader if array.lazy_view else None
        if not (isinstance(reader, DisplayReader) and reader.level_reader.level.native):
            return None
        level, layout = reader.level_reader.level, self.binding.tensor.layout
        # An axis whose planes are repeated has the spacing of level 0.
        is_reduced = np.not_equal(reader.shape, self.binding.tensor.info.shape)
        spacing, origin = np.where(is_reduced, level.spacing, 1), is_reduced * level.origin
        return layout.to_layer_values(spacing, 1), layout.to_layer_values(origin, 0)

    def is_exact_at(self, index: Sequence[int]) -> bool:
        return bool(self.load and self.load.is_exact_at(index))

    def start_preview(self) -> None:
        """Start a new load. A drag is a quick series of loads that share no tile."""
        assert self.load
        self.is_new = False
        if self._plane_identity != self._started_plane_identity:
            now = time.monotonic()
            if (interval := now - self._plane_change_time) < _MAX_DRAG_INTERVAL:
                self.drag_end_time = now + interval + _DRAG_END_MARGIN
            self._started_plane_identity, self._plane_change_time = self._plane_identity, now
        if self.is_dragging:  # A better preview would arrive after the next step.
            self.apply_results()
        if not (self.is_dragging and self.load.has_picture):
            self.load.start_preview()

    def start_target(self, max_count: int | None = None) -> None:
        self.is_new = False
        if self.load and not self.load.target.is_started:
            self.load.start_target(self._find_center(), max_count)

    def cancel_replaced_loads(self) -> None:
        while self._replaced_loads:
            self._replaced_loads.pop().cancel()

    def apply_results(self) -> None:
        """Apply the chunks that have arrived, without drawing them."""
        self._progress.clear()
        if self.load:
            self._needs_redraw |= self.load.apply_results()
        if self._next_frame:
            self._next_frame.apply_results()

    def draw_changes(self) -> None:
        """Pass what `apply_results` has applied to napari."""
        if self.load is None:
            return
        has_new_thumbnail = self._thumbnail.apply_results(should_start=self.load.target.is_complete)
        if self._needs_redraw or has_new_thumbnail:
            self.hooks.redraw_layer(is_thumbnail_only=not self._needs_redraw)
        # The other errors are shown, and retried. These need the layer to be reloaded.
        tensor = self.binding.tensor
        for error in self.list_errors():
            if isinstance(error, ContentChangedError | NotFoundError):
                tensor.read_failed.emit(tensor, error)
                break

    def list_errors(self) -> list[Exception]:
        """Return the error of each tile of the slice that has failed."""
        return list(self.load.current_read.errors.values()) if self.load else []

    def refine_volume(self, max_bytes: int) -> None:
        """In 3-D, make the region around the camera the target, if it fits `max_bytes`."""
        if isinstance(load := self.load, VolumeLoad):
            is_automatic = self.layer.depiction == "volume" and self.layer.locked_data_level is None
            box = coordinates.get_camera_box(self._viewer, self.layer) if is_automatic else None
            self._needs_redraw |= load.set_detail(box, max_bytes)

    def finish_loading(self) -> None:
        """Wait until the slice is final, or raise the error of a tile that fails once more."""
        if self.load:
            self.load.skip_previews()
            self.load.current_read.retry_failed_chunks()
        while (load := self.load) and (self._needs_redraw or not self.is_final):
            self.start_target()
            self.cancel_replaced_loads()
            self.apply_results()
            if load.target.is_complete:
                self.hooks.redraw_layer()
            elif load.current_read.has_stopped:
                error = self.list_errors()[0]
                self.draw_changes()
                raise error
            else:
                self._progress.wait(_POLL_INTERVAL)
        self._notify()

    def stop_loading(self) -> None:
        self._replaced_loads += filter(None, [self.load])
        self.load, self.is_new = None, False
        self.cancel_replaced_loads()
        self._replace_prefetches([])
        self._thumbnail.cancel()
        self.stop_playback()
        self._notify()

    def prefetch_nearby(self, layer_count: int) -> None:
        """Prefetch what the next move may need, once for each load."""
        if not (self._needs_prefetch and isinstance(load := self.load, PlaneLoad)):
            return
        self._needs_prefetch = not load.target.is_complete
        reader, ranges = load.region
        if not reader.is_planned:
            return
        throughput = self.scheduler.throughput
        seconds = throughput.round_trip.seconds + (
            layer_count * load.target.pixels.nbytes / throughput.bytes_per_second
        )
        is_own_server = self.binding.tensor.client.connection.is_own_server
        if seconds > _MIN_SLOW_SECONDS and not is_own_server and not self._next_frame:
            slider_axes = [
                axis.tensor_axis
                for axis in self.binding.tensor.layout.axes
                if axis.tensor_axis is not None
                and axis.tensor_axis not in load.tensor_axes.values()
            ]
            self._replace_prefetches(prefetch_previews(load, slider_axes, layer_count))
        if load.target.is_complete:
            reader.prefetch_next(ranges)

    def load_next_frame(self, point: Sequence[float]) -> bool:
        """Read the slice at the world `point` ahead of playback; return whether it has arrived."""
        if not isinstance(load := self.load, PlaneLoad) or self._array is None:
            return True
        dims = self._viewer.dims
        current, target = coordinates.to_pixels(self.layer, [dims.point, point], dims.units)
        key = list(self._key)
        for axis, shift in enumerate(np.round(target).astype(int) - np.round(current).astype(int)):
            if shift:
                item, size = key[axis], self._array.shape[axis]
                start, stop = (item, item + 1) if isinstance(item, int) else (item.start, item.stop)
                if not 0 <= start + shift < size:
                    return True
                moved = slice(start + shift, stop + shift)
                key[axis] = int(moved.start) if isinstance(item, int) else moved
        view = _select_view(self._array, tuple(key))
        if view.name == load.target.view.name:
            return True
        if not (self._next_frame and self._next_frame.view.name == view.name):
            self.stop_playback()
            self._next_frame = ViewRead(view, self._report_progress)
            self._next_frame.start_requests(Priority.READ)
        return self._next_frame.has_stopped

    def stop_playback(self) -> None:
        if self._next_frame:
            self._next_frame.cancel()
            self._next_frame = None

    def _create_read(self, view: LazyView) -> ViewRead:
        frame = self._next_frame
        if frame and frame.is_complete and frame.view.name == view.name:
            return frame
        return ViewRead(view, self._report_progress)

    def _find_center(self) -> Center:
        dims, layer_axes = self._viewer.dims, self.binding.tensor.layout.axes
        point = np.array(dims.point, float)
        point[list(dims.displayed)] = self._viewer.scene.camera.center[-len(dims.displayed) :]
        (pixel,) = coordinates.to_pixels(self.layer, point, dims.units)
        return {
            axis.tensor_axis: (position + 0.5) / axis.size
            for axis, position in zip(layer_axes, pixel, strict=True)
            if axis.tensor_axis is not None
        }

    def _replace_prefetches(self, requests: list[ChunkRequest]) -> None:
        previous_requests, self._prefetches = self._prefetches, requests
        for request in previous_requests:
            self.scheduler.cancel_request(request)

    def _report_progress(self) -> None:
        self._progress.set()
        self._notify()

    def _on_visibility_changed(self) -> None:
        if not self.layer.visible:
            self.stop_loading()
            self.hooks.discard_placeholders()


def _select_view(array: TensorArray, key: SliceKey) -> LazyView:
    view: LazyView = array[key].lazy_view
    return view
