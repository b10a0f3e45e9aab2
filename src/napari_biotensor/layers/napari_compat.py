"""Every dependency on napari's private or undocumented behaviour, apart from its Qt classes.

Each function has a test in `tests/layers/test_napari_compat.py`.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Points, Shapes
from napari.layers._scalar_field import scalar_field
from napari.layers.points._points_constants import Symbol
from napari.utils.events import EventEmitter

from napari_biotensor.client.arrays.dask_array import TensorArray

if TYPE_CHECKING:
    from napari.layers._data_protocols import LayerDataProtocol

T = TypeVar("T")

POINT_SYMBOLS = frozenset(symbol.value for symbol in Symbol)


@dataclass
class ReaderCaller:
    """The `ViewerModel.open` or `open_sample` call that invoked a reader."""

    viewer: ViewerModel | None = None
    # True for a drop, a paste, a menu or napari's command line; False for a script.
    is_interactive: bool = False
    layer_type: str | None = None
    layer_arguments: dict[str, Any] = field(default_factory=dict)
    # All paths of the call, each of which napari reads separately. It is one object for them all.
    paths: Sequence[str] = ()


def find_reader_caller() -> ReaderCaller:
    """Find the calling viewer on the stack, because napari passes a reader only the path."""
    frame = inspect.currentframe()
    while frame is not None:
        is_open_call = frame.f_code.co_name in ("open", "open_sample")
        if is_open_call and isinstance(viewer := frame.f_locals.get("self"), ViewerModel):
            calling_module = frame.f_back.f_globals.get("__name__", "") if frame.f_back else ""
            return ReaderCaller(
                viewer,
                calling_module.startswith("napari._qt."),
                frame.f_locals.get("layer_type"),
                frame.f_locals.get("kwargs", {}),
                frame.f_locals.get("paths_", ()),
            )
        frame = frame.f_back
    return ReaderCaller()


def find_save_dialog_owner() -> Any:
    """Return the widget whose File > Save dialog called a writer, or None for a script."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_save_layers_dialog":
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def unwrap_proxy(value: T) -> T:
    """Return the object behind the `PublicOnlyProxy` that napari passes to plugins."""
    return getattr(value, "__wrapped__", value)


def connect_before_slicing(emitter: EventEmitter, callback: Callable[[], None]) -> None:
    """Call `callback` before napari's own handlers of `emitter`, which read the layers' data.

    napari runs plugin callbacks after its own, whatever their position. An `EventEmitter`
    counts as one of its own, so it can relay the event first.
    """
    relay = EventEmitter(type_name="relay")
    relay.connect(callback)
    emitter.connect(relay, position="first")


def reslice_layers(viewer: ViewerModel) -> None:
    """Slice all layers again at the current slider position."""
    viewer.dims.events.point(value=viewer.dims.point)


def set_layer_levels(
    layer: Image | Labels, levels: Sequence["LayerDataProtocol"], *, multiscale: bool
) -> None:
    """Replace a layer's data with `levels`, finest first."""
    if layer.multiscale:
        # Labels would take a plain list of one level for an array, so use napari's private wrapper.
        levels = type(layer.data)(levels)
    layer.multiscale = multiscale
    layer.data = levels if multiscale else levels[0]
    # napari keeps the old extent of a hidden layer, and with it the range of the sliders.
    if not np.array_equal(layer.extent.data[1] + 1, layer.level_shapes[0]):
        layer._clear_extent()
        layer.events.data(value=layer.data)


@cache
def round_views_to_tiles() -> None:
    """Make napari round a view of a `TensorArray` up to its tiles, and not to its dask blocks."""
    name = "expand_corners_to_chunk_boundaries"
    expand_corners = getattr(scalar_field, name, None)
    if expand_corners is None:  # This version of napari does not round views.
        return

    def expand_to_tiles(corners: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, TensorArray) and (view := data.lazy_view):
            data = SimpleNamespace(shape=view.shape, chunks=view.tile_chunks)
        return expand_corners(corners, data, *args, **kwargs)

    setattr(scalar_field, name, expand_to_tiles)


def get_text_colors(layer: Shapes | Points, count: int) -> np.ndarray:
    """Return the RGBA color of the text of each of the first `count` shapes."""
    return np.broadcast_to(layer.text._view_color(np.arange(count)), (count, 4))


def clear_undo_history(layer: Labels) -> None:
    """napari keeps the history when the data is replaced, and would replay it on the new pixels."""
    layer._reset_history()


def is_stroke_in_progress(layer: Labels) -> bool:
    """Return whether a stroke or a polygon has begun, whose points refer to the current data."""
    polygon: Any = layer._overlays["polygon"]
    return bool(layer._block_history or polygon.points)


class _LabelWindow(np.ndarray):
    get_max_label: Callable[[], int] | None = None

    def max(self, *args: Any, **kwargs: Any) -> Any:
        frame = inspect.currentframe()
        while self.get_max_label and frame is not None:
            if frame.f_code.co_name == "new_label":
                return self.get_max_label()
            frame = frame.f_back
        return np.asarray(self).max(*args, **kwargs)


def with_global_maximum(labels: np.ndarray, get_max_label: Callable[[], int]) -> Any:
    """Return a view of `labels` for which napari's "new label" follows `get_max_label()`.

    napari takes the maximum of the layer's data. Any other caller still gets the real one.
    """
    view = labels.view(_LabelWindow)
    view.get_max_label = get_max_label
    return view
