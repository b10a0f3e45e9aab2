"""Conversion between a viewer's world coordinates and a layer's pixel coordinates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer, Shapes
from numpy.typing import ArrayLike, NDArray

from napari_biotensor.client.arrays.dask_array import TensorArray
from napari_biotensor.core.grid import Box
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.layer_binding import PixelLayer

if TYPE_CHECKING:
    from pint import Unit

PointArray = NDArray[np.float64]
# The unit of each world axis. None means the layer's units.
WorldUnits = Sequence["Unit"] | None


def to_pixels(layer: Layer, points: ArrayLike, units: WorldUnits) -> PointArray:
    """Convert world `points` in `units` to pixel coordinates. Axes are aligned from the right."""
    points = np.atleast_2d(points)[:, -layer.ndim :]
    missing_ndim = layer.ndim - points.shape[1]
    layer_points = np.pad(points, [(0, 0), (missing_ndim, 0)]) * get_unit_factors(layer, units)
    pixels = np.array([layer.world_to_data(point) for point in layer_points])
    return pixels[:, missing_ndim:]


def to_world(layer: Layer, pixels: ArrayLike, units: WorldUnits) -> PointArray:
    """Convert the layer's pixel coordinates to world points in `units`."""
    points = np.array([layer.data_to_world(pixel) for pixel in np.atleast_2d(pixels)])
    return np.asarray(points / get_unit_factors(layer, units))


def list_corners(low: ArrayLike, high: ArrayLike) -> PointArray:
    """Return `low` and `high`, and the two corners that bound a box whose plane is rotated."""
    corners = np.array([low, high, low, high], float)
    corners[2:, -1] = corners[1::-1, -1]
    return corners


def get_world_basis(layer: Layer) -> PointArray:
    """Return the world position of the layer's first pixel, then of its neighbour on each axis."""
    return to_world(layer, [np.zeros(layer.ndim), *np.eye(layer.ndim)], None)


def get_shear_matrix(layer: Layer) -> PointArray:
    """Return `layer.shear` as a matrix. napari gives an upper triangle as a vector."""
    if np.ndim(layer.shear) == 2:
        return np.asarray(layer.shear)
    matrix = np.eye(layer.ndim)
    matrix[np.triu_indices(layer.ndim, 1)] = layer.shear
    return matrix


def get_linear_matrix(layer: Layer) -> PointArray:
    """Return the linear part of the transform from the layer's pixels to the world."""
    own_matrix = layer.rotate @ get_shear_matrix(layer) * layer.scale
    return np.asarray(layer.affine.linear_matrix @ own_matrix)


def transform_between_layers(source: Layer, points: ArrayLike, target: Layer) -> PointArray:
    """Convert `points` from the pixel coordinates of `source` to those of `target`."""
    return to_pixels(target, to_world(source, points, None), source.units)


def get_unit_factors(layer: Layer, units: WorldUnits) -> PointArray:
    """Return, per axis, the factor that converts from `units` to the layer's units.

    napari's world coordinates use the smallest unit among the layers.
    """
    factors = np.ones(layer.ndim)
    if units is None:
        return factors
    for axis in range(-min(layer.ndim, len(units)), 0):
        if units[axis].dimensionality == layer.units[axis].dimensionality:
            factors[axis] = (1.0 * units[axis]).to(layer.units[axis]).magnitude
    return factors


def get_view_box(viewer: ViewerModel, layer: PixelLayer, *, all_planes: bool = False) -> Box:
    """Return the box of `layer` that is on the canvas. `all_planes` includes all slider steps."""
    dims, camera = viewer.dims, viewer.scene.camera
    corners = np.array([dims.point, dims.point], float)
    displayed_axes = list(dims.displayed)
    if dims.ndisplay == 3:
        corners[:, displayed_axes] = np.array([dims.range[axis][:2] for axis in displayed_axes]).T
    else:
        center = np.asarray(camera.center[-2:])
        half_size = np.asarray(viewer.canvas.size) / camera.zoom / 2
        corners[:, displayed_axes] = [center - half_size, center + half_size]
    pixels = to_pixels(layer, list_corners(*corners), dims.units)
    return _get_bounding_box(viewer, layer, pixels, all_planes)


def get_camera_box(viewer: ViewerModel, layer: PixelLayer) -> Box | None:
    """Return the box of `layer` in a cube around the 3-D camera's centre, or None if it is empty.

    The cube contains what the canvas shows at that depth, at any rotation.
    """
    dims, camera = viewer.dims, viewer.scene.camera
    radius = np.linalg.norm(viewer.canvas.size) / camera.zoom / 2
    corners = np.array([dims.point, dims.point], float)
    center = np.asarray(camera.center[-len(dims.displayed) :])
    corners[:, list(dims.displayed)] = [center - radius, center + radius]
    try:
        return _get_bounding_box(
            viewer, layer, to_pixels(layer, list_corners(*corners), dims.units), all_planes=True
        )
    except InvalidRequestError:
        return None


def get_shape_box(viewer: ViewerModel, layer: PixelLayer, shapes: Shapes) -> Box:
    """Return the box of `layer`, in all planes, around the selected shape or else the last."""
    index = max(shapes.selected_data, default=len(shapes.data) - 1)
    vertices = transform_between_layers(shapes, shapes.data[index], layer)
    # The sliders supply the leading axes that `shapes` lacks.
    points = to_pixels(layer, [viewer.dims.point] * len(vertices), viewer.dims.units)
    points[:, -vertices.shape[1] :] = vertices
    return _get_bounding_box(viewer, layer, points, all_planes=True)


def find_shapes_layer(viewer: ViewerModel) -> Shapes | None:
    """Return the topmost non-empty Shapes layer, preferring selected layers, or None."""
    candidates = [layer for layer in viewer.layers if isinstance(layer, Shapes) and len(layer.data)]
    selected = [layer for layer in candidates if layer in viewer.layers.selection]
    return next(reversed(selected or candidates), None)


def get_displayed_arrays(viewer: ViewerModel, layer: PixelLayer) -> list[Any]:
    """Return the `TensorArray`s that napari reads to display a bound layer in the current view."""
    levels = list(layer.data) if layer.multiscale else [layer.data]
    full_shape = levels[0].shape
    point = to_pixels(layer, viewer.dims.point, viewer.dims.units)[0]
    displayed_axes = _get_displayed_axes(viewer, layer)

    def slice_level(level: TensorArray, corners: NDArray[np.intp] | None = None) -> TensorArray:
        key: list[int | slice] = []
        for axis, size in enumerate(level.shape[: layer.ndim]):
            if axis not in displayed_axes:
                index = round(point[axis] * size / full_shape[axis])
                key.append(int(np.clip(index, 0, size - 1)))
            elif corners is None:
                key.append(slice(None))
            else:
                key.append(slice(corners[0, axis], corners[1, axis] + 1))
        array: TensorArray = level[tuple(key)]
        return array

    arrays = [slice_level(levels[-1])]
    if viewer.dims.ndisplay == 2 and layer.data_level < len(levels) - 1:
        arrays.append(slice_level(levels[layer.data_level], layer.corner_pixels))
    return arrays


def _get_displayed_axes(viewer: ViewerModel, layer: Layer) -> set[int]:
    return {axis - viewer.dims.ndim + layer.ndim for axis in viewer.dims.displayed}


def _get_bounding_box(
    viewer: ViewerModel, layer: PixelLayer, points: PointArray, all_planes: bool
) -> Box:
    """Return the box of the pixels whose centres are within the bounds of `points`.

    Along a slider axis, the bounds are rounded to the nearest index.
    """
    shape = layer.level_shapes[0]
    displayed_axes = _get_displayed_axes(viewer, layer)
    spans = []
    for axis, (low, high) in enumerate(zip(points.min(0), points.max(0), strict=True)):
        if axis in displayed_axes:
            start, stop = np.ceil(low - 1e-6), np.floor(high + 1e-6) + 1
        elif all_planes:
            start, stop = 0, shape[axis]
        else:
            start, stop = np.round(low), np.round(high) + 1
        spans.append(slice(max(int(start), 0), min(int(stop), int(shape[axis]))))
    if any(span.start >= span.stop for span in spans):
        raise InvalidRequestError(
            f"The region contains no pixel of {layer.name!r}: move it onto the image."
        )
    return tuple(spans)
