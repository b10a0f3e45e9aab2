"""The geometry of an annotation, in its JSON form and as a protobuf message."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import wire_pb2

# The protocol's JSON form, such as `{"point": {"x": 3, "y": 4}}`.
Geometry = dict[str, Any]

_MAX_FLOAT32 = 3.4e38
_MIN_POINT_COUNTS = {"polygon": 3, "polyline": 2}


def make_point(xy: Sequence[float]) -> dict[str, float]:
    return {"x": xy[0], "y": xy[1]}


def make_rectangle(top_left: Sequence[float], bottom_right: Sequence[float]) -> Geometry:
    return {"rectangle": {"topLeft": make_point(top_left), "bottomRight": make_point(bottom_right)}}


def make_ellipse(center: Sequence[float], radii: Sequence[float], rotation: float = 0) -> Geometry:
    ellipse = {"center": make_point(center), "radius": make_point(radii)}
    return {"ellipse": ellipse | ({"rotation": rotation} if rotation else {})}


def make_polygon(vertices: Sequence[Sequence[float]]) -> Geometry:
    return {"polygon": {"points": list(map(make_point, vertices))}}


def make_polyline(vertices: Sequence[Sequence[float]], width: float = 0) -> Geometry:
    polyline = {"points": list(map(make_point, vertices))}
    return {"polyline": polyline | ({"width": width} if width else {})}


def get_plain_point(geometry: Geometry) -> tuple[float, float] | None:
    """Return x and y if `geometry` is a valid point of two floats, the bulk of any large set."""
    try:
        point = geometry["point"]
        x, y = point["x"], point["y"]
    except (KeyError, TypeError):
        return None
    is_plain = type(x) is float and type(y) is float and len(point) == 2 and len(geometry) == 1
    return (x, y) if is_plain and abs(x) + abs(y) < _MAX_FLOAT32 else None


def parse_geometry(geometry: Geometry) -> wire_pb2.ROI:
    """Return the message of `geometry`. Raise `InvalidRequestError` if a server would reject it."""
    message = _build_message(geometry)
    geometry_type = message.WhichOneof("shape")
    if geometry_type is None:
        raise make_roi_error("its geometry is empty")
    points = get_points(message)
    min_point_count = _MIN_POINT_COUNTS.get(geometry_type, 1)
    if len(points) < min_point_count:
        raise make_roi_error(
            f"a {geometry_type} needs at least {min_point_count} points; got {len(points)}"
        )
    if geometry_type == "text" and not message.text.text.strip():
        raise make_roi_error("its text is blank")
    # The values have single precision, so their sum cannot overflow.
    total = message.ellipse.rotation + message.polyline.width
    for point in points:
        total += point.x + point.y + point.z
    if not math.isfinite(total):
        raise make_roi_error("its geometry has a coordinate, rotation or width that is not finite")
    return message


def format_geometry(message: wire_pb2.ROI) -> str:
    """Return the JSON of `message`, with the shortest decimal form of each number."""
    geometry_type = message.WhichOneof("shape") or ""
    points = [] if geometry_type == "point" else list(map(_format_point, get_points(message)))
    fields: dict[str, Any]
    if geometry_type == "point":
        fields = _format_point(message.point)
    elif geometry_type == "rectangle":
        fields = {"topLeft": points[0], "bottomRight": points[1]}
    elif geometry_type == "ellipse":
        fields = {"center": points[0], "radius": points[1]}
        if rotation := message.ellipse.rotation:
            fields["rotation"] = np.float32(rotation)
    elif geometry_type == "text":
        fields = {"at": points[0], "text": message.text.text}
    else:
        fields = {"points": points}
        if width := message.polyline.width:
            fields["width"] = np.float32(width)
    # Unlike the text, the bytes would each retain a buffer of several kilobytes.
    return orjson.dumps({geometry_type: fields}, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def normalize_geometries(geometries: Sequence[Geometry]) -> list[Geometry]:
    """Return valid `geometries` as a server returns them, with single precision."""
    points = list(map(get_plain_point, geometries))
    coordinates = np.array([point or (0, 0) for point in points], np.float32)
    rounded = orjson.loads(orjson.dumps(coordinates, option=orjson.OPT_SERIALIZE_NUMPY))
    return [
        {"point": make_point(xy)}
        if point
        else orjson.loads(format_geometry(parse_geometry(orjson.loads(to_json(geometry)))))
        for geometry, point, xy in zip(geometries, points, rounded, strict=True)
    ]


def to_json(geometry: Geometry) -> str:
    """NumPy scalars and arrays count as numbers and lists. Raise TypeError for other objects."""
    return orjson.dumps(geometry, _from_numpy).decode()


def get_points(geometry: wire_pb2.ROI) -> Sequence[wire_pb2.Point]:
    """Return the points that define `geometry`. For an ellipse, they are its center and radius."""
    match geometry.WhichOneof("shape"):
        case "point":
            return [geometry.point]
        case "polygon":
            return geometry.polygon.points
        case "polyline":
            return geometry.polyline.points
        case "rectangle":
            return [geometry.rectangle.top_left, geometry.rectangle.bottom_right]
        case "ellipse":
            return [geometry.ellipse.center, geometry.ellipse.radius]
        case _:
            return [geometry.text.at]


def compute_bounds(geometry: wire_pb2.ROI) -> list[float]:
    """Return the bounding box of `geometry` as `[x_min, y_min, x_max, y_max]`."""
    if geometry.HasField("ellipse"):
        center, radius = get_points(geometry)
        angle = geometry.ellipse.rotation
        half_width = math.hypot(radius.x * math.cos(angle), radius.y * math.sin(angle))
        half_height = math.hypot(radius.x * math.sin(angle), radius.y * math.cos(angle))
        return [
            center.x - half_width,
            center.y - half_height,
            center.x + half_width,
            center.y + half_height,
        ]
    xs, ys = zip(*((point.x, point.y) for point in get_points(geometry)), strict=True)
    margin = geometry.polyline.width / 2
    return [min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin]


def make_roi_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"An annotation was refused, because {cause}.", "bad_roi")


def _build_message(geometry: Geometry) -> wire_pb2.ROI:
    # The constructor is ten times as fast, but knows only Python's spelling of names and numbers.
    with suppress(TypeError, ValueError, OverflowError):
        if len(geometry) == 1:
            return wire_pb2.ROI(**geometry)
    try:
        return json_format.ParseDict(geometry, wire_pb2.ROI())
    except (json_format.ParseError, TypeError, OverflowError) as error:
        raise make_roi_error(
            "its geometry is not a valid point, rectangle, ellipse, polygon, polyline or text"
        ) from error


def _format_point(point: wire_pb2.Point) -> dict[str, np.float32]:
    fields = {"x": np.float32(point.x), "y": np.float32(point.y)}
    if point.HasField("z"):
        fields["z"] = np.float32(point.z)
    return fields


def _from_numpy(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"geometry contains the {type(value).__name__} {value!r:.60}")
