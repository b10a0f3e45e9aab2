"""The wells and tiles of a layer that shows a plate or a mosaic, in a viewer's coordinates."""

from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from numpy.typing import ArrayLike

from napari_biotensor.core.member_layout import MemberLayout
from napari_biotensor.layers.loading.layer_binding import PixelLayer, list_bound_layers
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.viewer import coordinates
from napari_biotensor.layers.viewer.camera import CANVAS_FILL_FRACTION
from napari_biotensor.layers.viewer.coordinates import PointArray

# The indices of a row and a column.
Well = tuple[int, int]


@dataclass(frozen=True)
class MemberView:
    """A layer whose tensor has the members of `layout`."""

    viewer: ViewerModel
    layer: PixelLayer
    tensor: OpenTensor
    layout: MemberLayout

    @property
    def is_plane_displayed(self) -> bool:
        dims = self.viewer.dims
        return dims.displayed == (dims.ndim - 2, dims.ndim - 1)

    def format_well(self, well: Well) -> str:
        return self.layout.row_names[well[0]] + self.layout.column_names[well[1]]

    def format_member_at(self, world_point: ArrayLike) -> str:
        """Return text such as "Well B3, field 0", or "" if no member is at `world_point`."""
        y, x = np.rint(self._to_pixels(world_point)).astype(int).tolist()
        if (index := self.layout.find_member(y, x)) is None:
            return ""
        name = self.layout.names[index]
        if not self.layout.well_pitch:
            return name
        well = y // self.layout.well_pitch[0], x // self.layout.well_pitch[1]
        return f"Well {self.format_well(well)}, field {name.rpartition('/')[2]}"

    def find_central_well(self) -> Well:
        """Return the position in the grid that is at the camera's centre. It can be outside."""
        pixel = self._to_pixels(self.viewer.scene.camera.center[-2:])
        row, column = (pixel // self.layout.well_pitch).astype(int).tolist()
        return row, column

    def show_well(self, well: Well) -> None:
        """Centre and zoom on the fields of `well`."""
        members, camera = self.layout.members_by_well[well], self.viewer.scene.camera
        corners = [self.layout.starts[members].min(0), self.layout.stops[members].max(0)]
        first, last = self._to_world(np.subtract(corners, 0.5))
        camera.center = (first + last) / 2
        camera.zoom = CANVAS_FILL_FRACTION / np.max(abs(last - first) / self.viewer.canvas.size)

    def move_between_wells(self, source: Well, target: Well) -> None:
        """Show the part of `target` that corresponds to the visible part of `source`."""
        start, end = self._to_world(np.multiply([source, target], self.layout.well_pitch))
        camera = self.viewer.scene.camera
        camera.center = camera.center[-2:] + end - start

    def get_canvas_edges(self, axis: int) -> PointArray:
        """Return the canvas coordinates of the edges of the rows (axis 0) or the columns."""
        count = len((self.layout.row_names, self.layout.column_names)[axis])
        camera = self.viewer.scene.camera
        ends = self._to_world(np.outer((0, count), self.layout.well_pitch))[:, axis]
        sign = 1 if str(camera.orientation[axis - 2]) in ("down", "right") else -1
        ends = sign * camera.zoom * (ends - camera.center[axis - 2])
        return np.linspace(ends[0], ends[1], count + 1) + self.viewer.canvas.size[axis] / 2

    def _to_pixels(self, world_point: ArrayLike) -> PointArray:
        return coordinates.to_pixels(self.layer, world_point, self.viewer.dims.units)[0, -2:]

    def _to_world(self, plane_pixels: ArrayLike) -> PointArray:
        pixels = np.pad(np.asarray(plane_pixels, float), [(0, 0), (self.layer.ndim - 2, 0)])
        return coordinates.to_world(self.layer, pixels, self.viewer.dims.units)[:, -2:]


def find_member_view(viewer: ViewerModel) -> MemberView | None:
    """Return the view of the topmost plate or mosaic, unless another image is above it."""
    for layer, binding in reversed(list_bound_layers(viewer)):
        tensor = binding.tensor
        if layer.visible and not tensor.is_labels:
            layout = tensor.info.member_layout
            return MemberView(viewer, layer, tensor, layout) if layout else None
    return None
