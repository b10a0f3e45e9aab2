"""An in-memory Labels layer that shows the window of an `EditSession` at its position."""

import math

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.editing.session import EditSession, EditWindow
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.layers.napari_compat import clear_undo_history, with_global_maximum
from napari_biotensor.layers.saving.extract import build_transform_arguments
from napari_biotensor.layers.viewer.coordinates import get_view_box, to_pixels
from napari_biotensor.protocol.label_features import INDEX_COLUMN

# The largest view that can be painted. A window has a margin around it.
MAX_VIEW_PIXELS = 4096 * 3072
_MARGIN_PIXELS = 256


class PaintLayer:
    """The paintable layer over `base_layer`, which displays the base of `session`."""

    def __init__(self, viewer: ViewerModel, base_layer: Labels, session: EditSession) -> None:
        self._viewer = viewer
        self.base_layer, self.session = base_layer, session
        # The largest label of the base, once it is known.
        self.max_base_label = session.version.base.max_label
        self.window: EditWindow | None = None
        self.layer = Labels(
            np.zeros((1,) * base_layer.ndim, np.uint32),
            colormap=base_layer.colormap.model_copy(),
            opacity=base_layer.opacity,
            **build_transform_arguments(base_layer, [1] * base_layer.ndim, [0] * base_layer.ndim),
        )
        self.layer.contour = base_layer.contour

    def get_view_box(self) -> Box | None:
        """Return the box of the label set that is on the canvas, or None unless it is one plane."""
        dims = self._viewer.dims
        if set(dims.displayed) != {dims.ndim - 2, dims.ndim - 1}:
            return None
        try:
            layer_box = get_view_box(self._viewer, self.base_layer)
        except InvalidRequestError:
            return None
        return tuple(slice(0, 1) if axis is None else layer_box[axis] for axis in self._map_axes())

    def is_in_plane(self, box: Box) -> bool:
        return self.window is not None and self.window.box[:-2] == box[:-2]

    def contains_box(self, box: Box) -> bool:
        if self.window is None or not self.is_in_plane(box):
            return False
        return grid.intersect_boxes(self.window.box, box) == box

    def add_margin(self, box: Box) -> Box:
        plane_spans = (
            slice(max(span.start - _MARGIN_PIXELS, 0), min(span.stop + _MARGIN_PIXELS, size))
            for span, size in zip(box[-2:], self.session.version.shape[-2:], strict=True)
        )
        return (*box[:-2], *plane_spans)

    def record_edits(self) -> None:
        """Write what has been painted to the journal."""
        if (window := self.window) is None:
            return
        labels = np.asarray(self.layer.data)
        if labels.size != window.base.size or not np.can_cast(labels.dtype, window.base.dtype):
            self._show_window(window)
            raise InvalidRequestError(
                f"The data of {self.layer.name!r} must keep its shape and dtype, and was restored."
            )
        self.session.record_edits(window, labels.reshape(window.base.shape))

    def move_window(self, box: Box, base: Pixels) -> None:
        """Show a result of `EditSession.read_base`. Call `record_edits` first."""
        self._show_window(self.session.open_window(box, base))

    def replace_base(self, base_layer: Labels, session: EditSession) -> None:
        """Continue on the version that has the edits so far. The undo history is kept."""
        self.base_layer, self.session = base_layer, session
        if window := self.window:
            self.window = session.open_window(window.box, window.recorded)

    def get_max_label(self) -> int:
        """Return a bound on the labels of the entire set, and on those of its feature table."""
        if self.max_base_label is None:
            raise InvalidRequestError("The largest label of the set is not known yet.")
        self.record_edits()
        labels = self.base_layer.features.get(INDEX_COLUMN, ())
        return int(
            max(self.max_base_label, self.session.max_painted_label, np.max(labels, initial=0))
        )

    def _map_axes(self) -> list[int | None]:
        """Return the layer's axis for each axis of the label set, or None if it has length 1."""
        layer_axes = require_layer_binding(self.base_layer).tensor.layout.axes
        indices = {
            axes.normalize_label(axis.label): index
            for index, axis in enumerate(layer_axes)
            if axis.tensor_axis is not None
        }
        return [
            indices.get(axes.normalize_label(label)) for label in self.session.version.dim_labels
        ]

    def _show_window(self, window: EditWindow) -> None:
        ndim, layer = self.base_layer.ndim, self.layer
        dims = self._viewer.dims
        corner = to_pixels(self.base_layer, dims.point, dims.units)[0].round().tolist()
        for axis, span in zip(self._map_axes(), window.box, strict=True):
            if axis is not None:
                corner[axis] = span.start
        self.window = None  # The layer's events must not record one window's pixels in another.
        labels = window.recorded.reshape((1,) * (ndim - 2) + window.recorded.shape).copy()
        layer.data = with_global_maximum(labels, self.get_max_label)
        layer.translate = build_transform_arguments(self.base_layer, [1] * ndim, corner)[
            "translate"
        ]
        clear_undo_history(layer)
        self.window = window


def is_paintable(box: Box) -> bool:
    return math.prod(grid.get_box_shape(box)) <= MAX_VIEW_PIXELS
