"""Conversion between the geometry of a ROI and the vertices of a napari shape or point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_biotensor.core.polygons import Ellipse, build_ellipse, get_semi_axes
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.viewer.coordinates import PointArray
from napari_biotensor.protocol import roi_geometry
from napari_biotensor.protocol.roi_geometry import Geometry

POINT = "point"
LINE_TYPES = ("path", "line")

_SQUARE_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
# The geometry types that have another name in napari.
_SHAPE_TYPE_BY_GEOMETRY_TYPE = {"polyline": "path", "text": POINT}


class RoiShape(NamedTuple):
    """One shape of a Shapes layer, or one point of a Points layer."""

    # napari's shape type, or `POINT`.
    shape_type: str
    # One row of y and x for each vertex.
    vertices: PointArray | Sequence[Sequence[float]]
    # That of a line; 0 if it has none.
    width: float = 0.0
    caption: str = ""


def to_roi_shape(geometry: Geometry) -> RoiShape | None:
    """Return `geometry` as a shape, or None if napari cannot display it."""
    if point := roi_geometry.get_plain_point(geometry):
        return RoiShape(POINT, (point[::-1],))
    try:
        message = roi_geometry.parse_geometry(geometry)
    except InvalidRequestError:
        return None
    xy = np.array([(point.x, point.y) for point in roi_geometry.get_points(message)])
    geometry_type = message.WhichOneof("shape") or ""
    # napari defines a rectangle or an ellipse by four corners.
    if geometry_type == "rectangle":
        top_left, bottom_right = xy
        xy = xy.mean(0) + _SQUARE_CORNERS * (bottom_right - top_left) / 2
    elif geometry_type == "ellipse":
        center, radii = xy
        xy = center + _SQUARE_CORNERS @ get_semi_axes(radii, message.ellipse.rotation)
    shape_type = _SHAPE_TYPE_BY_GEOMETRY_TYPE.get(geometry_type, geometry_type)
    return RoiShape(shape_type, xy[:, ::-1], message.polyline.width, message.text.text)


def to_geometry(shape: RoiShape) -> Geometry:
    """Return the `Roi.geometry` of `shape`. A shape that the protocol lacks becomes a polygon."""
    shape_type, vertices, width, caption = shape
    if shape_type == POINT:
        point = {"x": vertices[0][1], "y": vertices[0][0]}
        return {"text": {"at": point, "text": caption}} if caption.strip() else {"point": point}
    xy = np.asarray(vertices)[:, ::-1]
    if shape_type in LINE_TYPES:
        return roi_geometry.make_polyline(xy.tolist(), width)
    if shape_type in ("rectangle", "ellipse"):
        semi_axes = (xy[[1, 3]] - xy[0]) / 2
        if shape_type == "ellipse":
            ellipse = build_ellipse(tuple(xy.mean(0).tolist()), semi_axes)
            if isinstance(ellipse, Ellipse):
                return roi_geometry.make_ellipse(*ellipse)
            return roi_geometry.make_polygon(ellipse)
        # The protocol has only axis-aligned rectangles.
        if np.allclose(semi_axes.prod(1), 0, atol=1e-6):
            return roi_geometry.make_rectangle(xy.min(0).tolist(), xy.max(0).tolist())
    return roi_geometry.make_polygon(xy.tolist())
