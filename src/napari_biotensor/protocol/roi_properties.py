"""The content of `Roi.props_json`: an annotation's features, and its style under `STYLE_KEY`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

CLASS_KEY = "class"
# The value has the keys edge_color, face_color, edge_width, size, symbol, text, text_color and
# text_feature, each of which is optional. A color is "#rrggbb" or "#rrggbbaa".
STYLE_KEY = "napari"
# Group 1 is the color without its alpha component.
COLOR_PATTERN = re.compile(r"#([0-9a-fA-F]{6})(?:[0-9a-fA-F]{2})?")


def parse_properties(props_json: str) -> dict[str, Any]:
    """Return the properties, or none if `props_json` is not a JSON object."""
    try:
        properties = orjson.loads(props_json or "{}")
    except orjson.JSONDecodeError:
        try:  # Python's `json` writes NaN and Infinity, which become null here.
            properties = orjson.loads(orjson.dumps(json.loads(props_json)))
        except (ValueError, TypeError, RecursionError):
            return {}
    return properties if isinstance(properties, dict) else {}


def format_properties(properties: Mapping[str, Any]) -> str:
    return (
        orjson.dumps(properties, option=orjson.OPT_SERIALIZE_NUMPY).decode() if properties else ""
    )


def get_style(properties: Mapping[str, Any]) -> dict[str, Any]:
    style = properties.get(STYLE_KEY)
    return style if isinstance(style, dict) else {}


def format_color(components: Sequence[int]) -> str:
    """Return 8-bit RGB or RGBA as a style's color."""
    return "#" + bytes(components).hex()


def make_style(**entries: object) -> dict[str, Any]:
    """Return the properties that hold those of the style's `entries` that are not None."""
    style = {key: value for key, value in entries.items() if value is not None}
    return {STYLE_KEY: style} if style else {}
