"""Load a region of a plane: cached placeholders, then a preview, then tiles from the centre."""

from collections.abc import Callable, Sequence
from functools import cached_property

from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.grid import Box
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.progressive.napari_compat import SliceContent
from napari_biotensor.layers.progressive.previews import (
    LevelRegion,
    choose_preview,
    list_substitutes,
    paint_placeholders,
)
from napari_biotensor.layers.progressive.view_load import Center, ViewLoad, ViewRead

# A region that loads within this time gets no preview.
_MAX_FAST_SECONDS = 0.04
_MAX_PREVIEW_PIXELS = 2**16


class PlaneLoad(ViewLoad):
    """A 2-D slice. `displayed_axes` are those of the layer."""

    def __init__(
        self,
        tensor: OpenTensor,
        target: ViewRead,
        displayed_axes: Sequence[int],
        on_progress: Callable[[], None],
    ) -> None:
        self.target = target
        self.region = LevelRegion(target.reader, target.ranges)
        self.has_picture = target.is_complete
        self._tensor = tensor
        self._on_progress = on_progress
        # By displayed layer axis, the axis of the tensor.
        self.tensor_axes = {
            axis: tensor_axis
            for axis in displayed_axes
            if (tensor_axis := tensor.layout.axes[axis].tensor_axis) is not None
        }
        self._needs_placeholders = not target.is_complete
        self._placeholder_boxes: list[Box] = target.missing_boxes

    @cached_property
    def substitutes(self) -> list[LevelReader]:
        return list_substitutes(self._tensor, self.target.reader.level, self.tensor_axes.values())

    def start_preview(self) -> None:
        if self.target.is_complete or self.target.estimate_seconds() < _MAX_FAST_SECONDS:
            return
        region = choose_preview(self.region, self.substitutes, _MAX_PREVIEW_PIXELS)
        if region:
            preview = PartialRead(*region, self._on_progress)
            preview.start_requests(Priority.VISIBLE)
            self.preview = None if preview.is_complete else preview

    def skip_previews(self) -> None:
        if self.preview:
            self.preview.cancel()
            self.preview = None

    def start_target(self, center: Center, max_count: int | None) -> None:
        self.target.start_requests(Priority.VISIBLE, center, max_count)

    def apply_results(self) -> bool:
        target = self.target
        target.apply_results()
        if self.preview:
            self.preview.apply_results()
            if target.is_complete or self.preview.has_stopped:
                self.skip_previews()
                self._needs_placeholders = True
        has_changed = target.missing_count != len(self._placeholder_boxes)
        if target.is_complete:
            self.has_picture = True
        elif self._needs_placeholders:
            self.has_picture = paint_placeholders(target, self.substitutes)
            self._needs_placeholders, has_changed = False, True
        return has_changed

    def get_content(self) -> SliceContent:
        self._placeholder_boxes = self.target.missing_boxes
        return SliceContent(self.target.get_view_pixels(), self.target.is_complete)

    def is_exact_at(self, index: Sequence[int]) -> bool:
        plane_axes, factors = self._tensor.layout.plane_axes, self.target.reader.level.factors
        # Along a repeated axis, `index` is not a position in the read, and is ignored.
        positions = {
            tensor_axis: index[axis]
            for axis, tensor_axis in self.tensor_axes.items()
            if tensor_axis in plane_axes or factors[tensor_axis] == 1
        }
        return not any(
            all(box[axis].start <= i < box[axis].stop for axis, i in positions.items())
            for box in self._placeholder_boxes
        )

    def cancel(self) -> None:
        self.target.cancel()
        self.skip_previews()
