"""Writing annotations to a GeoJSON file."""

import gzip
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from napari_biotensor.core import axes
from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.protocol.geojson.geometry import format_geometry
from napari_biotensor.protocol.geojson.reading import DEFAULT_OBJECT_TYPE, LOCK_KEY, OBJECT_TYPE_KEY
from napari_biotensor.protocol.roi_properties import (
    CLASS_KEY,
    COLOR_PATTERN,
    STYLE_KEY,
    get_style,
    parse_properties,
)
from napari_biotensor.protocol.rois import Roi
from napari_biotensor.system.garbage_collection import pause_garbage_collection
from napari_biotensor.system.pasted_text import expand_path
from napari_biotensor.system.staging import stage_path

# A cell and its nucleus are separate annotations, and so are written as detections.
_OBJECT_TYPES = {
    "detection": "detection",
    "tile": "tile",
    "cell": "detection",
    "nucleus": "detection",
}
# A feature with one of these names would be read as something else.
_RESERVED_KEYS = ("name", "color", "colorRGB", "classification", "measurements", "childObjects")


@pause_garbage_collection()
def write_geojson(path: str | os.PathLike[str], rois: Iterable[Roi]) -> None:
    """Write annotations to a GeoJSON file that QuPath can import.

    Coordinates are moved by half a pixel, from pixel centres to QuPath's pixel corners.

    Parameters
    ----------
    path : str or path-like
        The file to create or replace. If its name ends in ".gz", it is compressed.
    rois : iterable of Roi
        The property "class" becomes the classification, and numeric properties become
        measurements. An annotation without a `plane` is put on the first plane.

    Raises
    ------
    InvalidRequestError
        If a geometry is invalid, or a `plane` has an axis other than z, time and channel.
        Nothing is written.
    """
    file = Path(expand_path(path))
    # orjson over-allocates each result by kilobytes, so none is retained.
    content = bytearray(b'{"type":"FeatureCollection","features":[\n')
    for index, roi in enumerate(rois):
        content += b",\n" if index else b""
        content += orjson.dumps(_build_feature(roi), option=orjson.OPT_SERIALIZE_NUMPY)
    content += b"\n]}\n"
    try:
        with stage_path(file) as temporary_path:
            is_compressed = file.suffix.lower() == ".gz"
            temporary_path.write_bytes(gzip.compress(content) if is_compressed else content)
    except OSError as error:
        raise BiotensorError(f"{file} cannot be written: {error.strerror}.") from error


def _build_feature(roi: Roi) -> dict[str, Any]:
    geometry = format_geometry(roi.geometry)
    if (plane := _build_plane(roi)) != {"c": -1, "z": 0, "t": 0}:
        geometry["plane"] = plane
    return {"type": "Feature", "geometry": geometry, "properties": _build_properties(roi)}


def _build_plane(roi: Roi) -> dict[str, int]:
    plane = {"c": -1, "z": 0, "t": 0}
    for key, index in roi.plane.items():
        is_position = not isinstance(key, str) and 0 <= key < len(roi.dim_labels)
        label = roi.dim_labels[key] if is_position else str(key)
        # QuPath reads a plain stack of pages as z planes.
        role = "z" if label == "page" else axes.get_role(label)
        if role in plane:
            plane[role] = int(index)
        elif index:
            raise InvalidRequestError(
                f"GeoJSON has only z, t and c planes; got plane={roi.plane} with dim_labels="
                f"{roi.dim_labels}: name the axes, as in plane={{'z': 3}}."
            )
    return plane


def _build_properties(roi: Roi) -> dict[str, Any]:
    features = parse_properties(roi.props_json)
    style = dict(get_style(features))
    features.pop(STYLE_KEY, None)
    object_type = _OBJECT_TYPES.get(str(features.pop(OBJECT_TYPE_KEY, "")), DEFAULT_OBJECT_TYPE)
    properties: dict[str, Any] = {OBJECT_TYPE_KEY: object_type}
    class_name = str(features.pop(CLASS_KEY, ""))
    caption = roi.geometry.get("text", {}).get("text", "")
    if (name := roi.label or caption) and name != class_name:
        properties["name"] = name
    colored_entry = properties
    if class_name:
        colored_entry = properties["classification"] = {"name": class_name}
    color_keys = ["edge_color", "face_color"]
    for key in color_keys[::-1] if roi.kind in ("point", "text") else color_keys:
        if match := COLOR_PATTERN.fullmatch(str(style.get(key))):
            colored_entry["color"] = list(bytes.fromhex(match[1]))
            break
    measurements = {key: value for key, value in features.items() if type(value) in (int, float)}
    if measurements:
        properties["measurements"] = measurements
    for key, value in features.items():
        if key not in measurements and (key != LOCK_KEY or isinstance(value, bool)):
            properties[f"{key} (feature)" if key in _RESERVED_KEYS else key] = value
    # QuPath ignores the rest of the style.
    if style.keys() - {"edge_color"}:
        properties[STYLE_KEY] = style
    return properties
