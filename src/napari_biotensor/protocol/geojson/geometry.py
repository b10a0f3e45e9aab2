"""Conversion between a GeoJSON geometry and the geometry of an annotation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from napari_biotensor.core import polygons
from napari_biotensor.core.polygons import Ring, Vertex
from napari_biotensor.protocol import roi_geometry
from napari_biotensor.protocol.roi_geometry import Geometry

# QuPath puts integers at the corners of pixels, and the protocol at their centers.
_CORNER_OFFSET = 0.5
_ELLIPSE_VERTEX_COUNT = 100
_TYPES = ("Point", "LineString", "Polygon")


def iter_geometries(entry: dict[str, Any]) -> Iterator[Geometry]:
    """Yield a geometry for each point and line of `entry`, and one for all its polygons.

    Raise ValueError, TypeError or KeyError if it is malformed.
    """
    geometry_type = entry["type"]
    if geometry_type == "GeometryCollection":
        for member in entry["geometries"]:
            yield from iter_geometries(member)
        return
    member_type = str(geometry_type).removeprefix("Multi")
    if member_type not in _TYPES:
        raise ValueError(f"{geometry_type!r:.40} is not a type of geometry")
    coordinates = entry["coordinates"]
    members = coordinates if member_type != geometry_type or not coordinates else [coordinates]
    if member_type == "Point":
        yield from ({"point": roi_geometry.make_point(_parse_vertex(xy))} for xy in members)
    elif member_type == "LineString":
        yield from (roi_geometry.make_polyline(_parse_path(path, 2)) for path in members)
    elif parts := [[_parse_path(ring, 3) for ring in part] for part in members if part]:
        yield _to_region(polygons.join_rings(parts), is_ellipse=entry.get("isEllipse") is True)


def format_geometry(geometry: Geometry) -> dict[str, Any]:
    """Return the GeoJSON form of `geometry`. Raise `InvalidRequestError` if it is invalid."""
    message = roi_geometry.parse_geometry(geometry)
    points = [(point.x, point.y) for point in roi_geometry.get_points(message)]
    geometry_type = message.WhichOneof("shape")
    if geometry_type in ("point", "text"):
        return {"type": "Point", "coordinates": _format_path(points)[0]}
    if geometry_type == "polyline":
        return {"type": "LineString", "coordinates": _format_path(points)}
    extra_fields = {}
    if geometry_type == "rectangle":
        (left, top), (right, bottom) = points
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    elif geometry_type == "ellipse":
        rotation = message.ellipse.rotation
        points = polygons.sample_ellipse(points[0], points[1], rotation, _ELLIPSE_VERTEX_COUNT)
        # QuPath takes an ellipse from the bounds of its outline, and so cannot rotate it.
        if abs(math.sin(2 * rotation)) < 1e-6:
            extra_fields = {"isEllipse": True}
    parts = [
        [_format_path([*ring, ring[0]]) for ring in part] for part in polygons.split_outline(points)
    ]
    if len(parts) == 1:
        return {"type": "Polygon", "coordinates": parts[0], **extra_fields}
    return {"type": "MultiPolygon", "coordinates": parts}


def _parse_vertex(position: list[float]) -> Vertex:
    try:
        x, y = float(position[0]) - _CORNER_OFFSET, float(position[1]) - _CORNER_OFFSET
    except (TypeError, ValueError, LookupError, OverflowError):
        x = y = math.nan
    if not math.isfinite(x + y) or isinstance(position, str):
        raise ValueError(f"a position must have two finite numbers; got {position!r:.60}")
    return x, y


def _parse_path(positions: list[list[float]], min_count: int) -> Ring:
    """Parse a line, or a ring if `min_count` is 3."""
    vertices = list(map(_parse_vertex, positions))
    if min_count == 3 and len(vertices) > 3 and vertices[0] == vertices[-1]:
        vertices.pop()
    if len(vertices) < min_count:
        raise ValueError(f"it needs at least {min_count} positions; got {len(vertices)}")
    return vertices


def _format_path(vertices: list[Vertex]) -> list[Any]:
    # Annotations have single precision, and further digits would be noise.
    return list((np.array(vertices) + _CORNER_OFFSET).astype(np.float32))


def _to_region(outline: Ring, *, is_ellipse: bool) -> Geometry:
    if not (is_ellipse or len(outline) == 4):
        return roi_geometry.make_polygon(outline)
    low, high = np.min(outline, 0), np.max(outline, 0)
    if is_ellipse:
        return roi_geometry.make_ellipse(((low + high) / 2).tolist(), ((high - low) / 2).tolist())
    edges = zip(outline, outline[1:] + outline[:1], strict=True)
    if len(set(outline)) == 4 and all(ax == bx or ay == by for (ax, ay), (bx, by) in edges):
        return roi_geometry.make_rectangle(low.tolist(), high.tolist())
    return roi_geometry.make_polygon(outline)
