"""Reading annotations from a GeoJSON file."""

import gzip
import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.errors import ReadError
from napari_biotensor.protocol.geojson.geometry import iter_geometries
from napari_biotensor.protocol.roi_properties import (
    CLASS_KEY,
    STYLE_KEY,
    format_color,
    format_properties,
    get_style,
)
from napari_biotensor.protocol.rois import DEFAULT_SET, Roi
from napari_biotensor.system.garbage_collection import pause_garbage_collection
from napari_biotensor.system.pasted_text import expand_path

OBJECT_TYPE_KEY = "objectType"
LOCK_KEY = "isLocked"
DEFAULT_OBJECT_TYPE = "annotation"
# A cell's nucleus is an annotation of its own, with this object type.
_NUCLEUS_TYPE = "nucleus"
_MAX_FILE_BYTES = 2**32
_READ_BYTES = 2**24
_MALFORMED_FEATURE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
)


@pause_garbage_collection()
def read_geojson(path: str | os.PathLike[str], set_name: str = DEFAULT_SET) -> list[Roi]:
    """Read annotations from a GeoJSON file, such as one that QuPath has exported.

    Coordinates are moved by half a pixel, from QuPath's pixel corners to pixel centres.

    Parameters
    ----------
    path : str or path-like
        A file with a feature collection, a list of features, a feature or a geometry. If its name
        ends in ".gz", it is decompressed.
    set_name : str, default "default"
        The set of the annotations.

    Returns
    -------
    list of Roi
        A `label` is the object's name, or else its class. `props_json` has its class,
        measurements and colour. A `plane` has the keys "z" and "t", and "c" if one is stated.
        A region with holes or several parts is one polygon.

    Raises
    ------
    ReadError
        If the file cannot be read, or any feature is malformed.
    """
    file = Path(expand_path(path))
    try:
        document = json.loads(_read_content(file))
    except (OSError, ValueError, EOFError, zlib.error, RecursionError) as error:
        raise ReadError(f"{file.name} cannot be read as GeoJSON: {error}.") from error
    is_collection = isinstance(document, dict) and "features" in document
    features = document["features"] if is_collection else document
    rois: list[Roi] = []
    for number, feature in enumerate(features if isinstance(features, list) else [features], 1):
        try:
            rois += _iter_rois(feature, set_name)
        except _MALFORMED_FEATURE_ERRORS as error:
            cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
            raise ReadError(f"Feature {number} of {file.name} is not valid: {cause}.") from error
    return rois


def _read_content(file: Path) -> bytearray:
    """Return the decompressed content. Raise `ValueError` if it exceeds `_MAX_FILE_BYTES`."""
    content, file_bytes = bytearray(), file.stat().st_size
    with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
        while max(file_bytes, len(content)) <= _MAX_FILE_BYTES:
            if not (block := stream.read(_READ_BYTES)):
                return content
            content += block
    raise ValueError("it is larger than 4 GiB")


def _iter_rois(feature: dict[str, Any], set_name: str) -> Iterator[Roi]:
    is_feature = feature["type"] == "Feature"
    entries = dict(feature.get("properties") or {}) if is_feature else {}
    children = entries.pop("childObjects", ())
    name = entries.pop("name", None)
    properties = _parse_properties(entries)
    label = str(properties.get(CLASS_KEY, "") if name is None else name)
    outline = feature["geometry"] if is_feature else feature
    members = [(outline, properties)]
    if nucleus := feature.get("nucleusGeometry"):
        # The measurements stay with the cell, so that none is counted twice.
        shared = {key: properties[key] for key in (CLASS_KEY, STYLE_KEY) if key in properties}
        members.append((nucleus, shared | {OBJECT_TYPE_KEY: _NUCLEUS_TYPE}))
    for entry, own_properties in members:
        if entry is None:  # QuPath's root object has no geometry.
            continue
        stated_plane = entry.get("plane") or outline.get("plane") or {}
        # QuPath omits the first plane, and writes -1 for every channel.
        indices = {key: _parse_integer(stated_plane[key]) for key in "tzc" if key in stated_plane}
        plane = {role: index for role, index in ({"t": 0, "z": 0} | indices).items() if index >= 0}
        props_json = format_properties(own_properties)
        for geometry in iter_geometries(entry):
            yield Roi(geometry, set_name, label, dict(plane), props_json)
    for child in children:
        yield from _iter_rois(child, set_name)


def _parse_integer(value: Any) -> int:
    if not float(value).is_integer():
        raise ValueError(f"planes and colors must have whole numbers; got {value!r:.40}")
    return int(float(value))


def _parse_properties(entries: dict[str, Any]) -> dict[str, Any]:
    """Convert a feature's properties, in the form of any QuPath version, to an annotation's."""
    classification = entries.pop("classification", None) or {}
    if not isinstance(classification, dict):
        classification = {"name": classification}
    measurements = entries.pop("measurements", None) or {}
    if isinstance(measurements, list):
        measurements = {entry["name"]: entry.get("value") for entry in measurements}
    colors = [
        source.pop(key, None)
        for source in (entries, dict(classification))
        for key in ("color", "colorRGB")
    ]
    object_type = entries.pop("object_type", None) or entries.get(OBJECT_TYPE_KEY)
    entries[OBJECT_TYPE_KEY] = None if object_type == DEFAULT_OBJECT_TYPE else object_type
    entries[LOCK_KEY] = entries.get(LOCK_KEY) or None
    properties = {key: value for key, value in entries.items() if value is not None}
    if class_name := classification.get("name") or ": ".join(classification.get("names", ())):
        properties[CLASS_KEY] = str(class_name)
    for name, value in measurements.items():
        if (number := _parse_measurement(value)) is not None:
            properties[f"{name} (measurement)" if name in properties else name] = number
    if (color := next((color for color in colors if color is not None), None)) is not None:
        properties[STYLE_KEY] = get_style(properties) | {"edge_color": _parse_color(color)}
    return properties


def _parse_measurement(value: Any) -> Any:
    """Return None for a missing value, which QuPath writes as "NaN". Other text is kept."""
    with suppress(TypeError, ValueError, OverflowError):
        number = value if type(value) is int else float(value)
        return number if math.isfinite(number) else None
    return value


def _parse_color(value: Any) -> str:
    if isinstance(value, list):
        return format_color(list(map(_parse_integer, value)))
    if isinstance(value, str) and parse_float(value) is None:
        return value
    return format_color((_parse_integer(value) % 2**24).to_bytes(3))
