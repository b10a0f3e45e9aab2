"""What the loads of a plane and of a volume have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.core.grid import Pixels
from napari_biotensor.layers.loading.display_reader import DisplayReader
from napari_biotensor.layers.progressive.napari_compat import SliceContent

# By tensor axis, the position of the camera as a fraction of the axis's size.
Center = Mapping[int, float]


class ViewRead(PartialRead):
    """A `PartialRead` of a selection of one of a layer's arrays."""

    def __init__(self, view: LazyView, on_progress: Callable[[], None]) -> None:
        assert isinstance(view.reader, DisplayReader)
        self.view, self._display_reader = view, view.reader
        ranges = view.reader.to_level_ranges(view.get_source_ranges())
        super().__init__(view.reader.level_reader, ranges, on_progress)

    def get_view_pixels(self) -> Pixels:
        """Return `pixels` with the axes and dtype of the view."""
        ranges = self.view.get_source_ranges()
        return self.view.arrange_pixels(self._display_reader.convert_pixels(self.pixels, ranges))


class ViewLoad(ABC):
    """The reads for one slice of one layer, from the first picture to the exact pixels."""

    # The read whose completion makes the slice final.
    target: ViewRead
    # The read of a first picture, while one is needed.
    preview: PartialRead | None = None
    # Whether the slice has something to show everywhere.
    has_picture = False

    @property
    def current_read(self) -> ViewRead:
        """The read that the final slice is waiting for."""
        return self.target

    @abstractmethod
    def start_preview(self) -> None: ...

    @abstractmethod
    def skip_previews(self) -> None: ...

    @abstractmethod
    def start_target(self, center: Center, max_count: int | None) -> None:
        """Request the exact pixels, or `max_count` more of their tiles."""

    @abstractmethod
    def apply_results(self) -> bool:
        """Apply the chunks that have arrived, and return whether `get_content` has changed."""

    @abstractmethod
    def get_content(self) -> SliceContent: ...

    @abstractmethod
    def is_exact_at(self, index: Sequence[int]) -> bool:
        """Return whether the last content has data at `index`, a position in the layer's slice."""

    @abstractmethod
    def cancel(self) -> None: ...
