"""The picture in napari's layer list, which must not delay the slice."""

from collections.abc import Callable, Sequence

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.grid import Pixels
from napari_biotensor.layers.loading.layer_binding import LayerBinding
from napari_biotensor.layers.progressive.napari_compat import SliceKey
from napari_biotensor.layers.progressive.previews import MAX_OPTIONAL_SOURCE_BYTES, LevelRegion
from napari_biotensor.layers.progressive.view_load import ViewRead

_MIN_SIDE = 64


class ThumbnailLoad:
    """The thumbnail of one layer's current plane. A `key` selects it from the coarsest level."""

    def __init__(self, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
        self._read: ViewRead | None = None
        self._view_name = ""

    def reduce_pixels(self, pixels: Pixels, key: SliceKey) -> Pixels:
        """Return the thumbnail of a slice that shows the entire plane or volume."""
        self.cancel()
        return pixels[_make_strided_box(pixels.shape, key)]

    def read_pixels(self, binding: LayerBinding, view: LazyView, key: SliceKey) -> Pixels:
        """Return what has arrived of the thumbnail of `view`."""
        if self._read is None or view.name != self._view_name:
            self.cancel()
            self._view_name, self._read = view.name, self._create_read(view, key)
            sampled_level = binding.tensor.sampled_levels.get(self._read.reader.level)
            shows_plane = key[-2:] == (slice(None), slice(None))
            if sampled_level and shows_plane and not self._read.is_complete:
                sampled_view = binding.select_level(sampled_level).apply_index(key)
                self._read = self._create_read(sampled_view or view, key)
        return self._read.get_view_pixels()

    def apply_results(self, *, should_start: bool) -> bool:
        """Return whether the thumbnail has just become complete."""
        read = self._read
        if read is None or read.is_complete:
            return False
        source_bytes = LevelRegion(read.reader, read.ranges).source_bytes
        if should_start and source_bytes <= MAX_OPTIONAL_SOURCE_BYTES:
            read.start_requests(Priority.PREFETCH)
        read.apply_results()
        return read.is_complete

    def cancel(self) -> None:
        if self._read:
            self._read.cancel()
            self._read = None

    def _create_read(self, view: LazyView, key: SliceKey) -> ViewRead:
        return ViewRead(view.select_box(_make_strided_box(view.shape, key)), self._on_progress)


def _make_strided_box(shape: Sequence[int], key: SliceKey) -> tuple[slice, ...]:
    """Return the slices that reduce the displayed axes of `key`, a selection of `shape`."""
    spans = [item for item in key if isinstance(item, slice)]
    is_displayed = [span == slice(None) for span in spans]
    longest = max(size for size, flag in zip(shape, is_displayed, strict=False) if flag)
    step = max(1, longest // _MIN_SIDE)
    return tuple(slice(None, None, step if flag else 1) for flag in is_displayed)
