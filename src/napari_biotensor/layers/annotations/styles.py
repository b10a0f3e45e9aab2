"""Conversion between the styles of annotations and the colors, sizes and text of a layer."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Points, Shapes

from napari_biotensor.layers.napari_compat import POINT_SYMBOLS, get_text_colors
from napari_biotensor.protocol.roi_properties import COLOR_PATTERN, format_color

Style = Mapping[str, Any]

CAPTION_FEATURE = "caption"
# The entries that are scaled with the layer.
LENGTH_KEYS = ("size", "edge_width")
_YELLOW = "#ffff00"
_TEXT_DEFAULTS = {"text": "", "text_feature": "", "text_color": _YELLOW}
SHAPE_DEFAULTS = {
    "edge_color": _YELLOW,
    "face_color": "#00000000",
    "edge_width": 1.0,
} | _TEXT_DEFAULTS
POINT_DEFAULTS = {
    "edge_color": "#696969", "face_color": _YELLOW, "size": 10.0, "symbol": "disc",
} | _TEXT_DEFAULTS  # fmt: skip
# napari lays out the text of every point in view, even if it is empty.
_MAX_EMPTY_CAPTIONS = 10_000


def read_styles(layer: Shapes | Points, count: int) -> pd.DataFrame:
    """Return the style of the first `count` shapes, with a column for each entry."""
    columns: dict[str, Any] = {"face_color": _format_colors(layer.face_color[:count])}
    if not isinstance(layer, Shapes):
        columns["edge_color"] = _format_colors(layer.border_color)
        columns["size"] = np.array(layer.size, float)
        symbols = layer.symbol
        is_uniform = len(set(map(id, symbols))) == 1  # Comparing the enum's members is slow.
        columns["symbol"] = str(symbols[0]) if is_uniform else list(map(str, symbols))
    else:
        columns["edge_color"] = _format_colors(layer.edge_color[:count])
        columns["edge_width"] = np.array(layer.edge_width, float)
    text = layer.text
    feature = getattr(text.string, "feature", None)
    if feature != CAPTION_FEATURE and text.visible:
        if feature in layer.features:
            columns["text_feature"] = feature
        else:
            texts = np.broadcast_to(text.view_text(np.arange(count)), count)
            if (texts != "").any():
                columns["text"] = texts.tolist()
        if columns.keys() & {"text", "text_feature"}:
            colors = get_text_colors(layer, count)
            columns["text_color"] = _format_colors(colors)
    return pd.DataFrame(columns, pd.RangeIndex(count))


def build_style_arguments(
    styles: Sequence[Style], indices: Sequence[int], features: pd.DataFrame, *, is_points: bool
) -> dict[str, Any]:
    """Return the arguments of a layer whose shape i has `styles[indices[i]]`.

    Invalid entries are replaced with their defaults.
    """
    defaults = POINT_DEFAULTS if is_points else SHAPE_DEFAULTS
    if is_points:  # GeoJSON and image files give a point only an edge color.
        styles = [
            {"face_color": style["edge_color"], **style}
            if len(style) == 1 and "edge_color" in style
            else style
            for style in styles
        ]

    def get_values(key: str) -> Any:
        values = [_validate_entry(key, style.get(key), defaults[key]) for style in styles]
        return np.array(list(map(_parse_color, values)) if "color" in key else values)[indices]

    arguments = {"face_color": get_values("face_color")}
    if is_points:
        symbols = get_values("symbol")
        arguments["symbol"] = symbols[0] if (symbols == symbols[0]).all() else symbols
        arguments |= {"border_color": get_values("edge_color"), "size": get_values("size")}
    else:
        arguments["edge_color"] = get_values("edge_color")
        arguments["edge_width"] = get_values("edge_width").tolist()
    text_features, texts = get_values("text_feature"), get_values("text").astype(object)
    feature = str(text_features[0])
    string: dict[str, Any]
    if feature in features and (text_features == feature).all():
        string = {"feature": feature}
    elif any(texts) or any(text_features):
        for name in features.columns.intersection(np.unique(text_features)):
            texts[text_features == name] = features[name][text_features == name].map(str)
        captions = features.get(CAPTION_FEATURE, "")
        string = {"array": np.where(texts == "", captions, texts).astype(str), "default": ""}
    elif is_points and (len(features) <= _MAX_EMPTY_CAPTIONS or any(features[CAPTION_FEATURE])):
        string = {"feature": CAPTION_FEATURE}
    else:
        return arguments
    colors = get_values("text_color")
    color = (
        {"constant": colors[0]}
        if (colors == colors[0]).all()
        else {"array": colors, "default": _YELLOW}
    )
    anchor = "lower_left" if is_points else "center"
    return arguments | {"text": {"string": string, "color": color, "anchor": anchor}}


def _validate_entry(key: str, value: Any, default: Any) -> Any:
    if key in LENGTH_KEYS:
        return float(value) if type(value) in (int, float) and value >= 0 else default
    if not isinstance(value, str):
        return default
    is_valid = (
        COLOR_PATTERN.fullmatch(value)
        if "color" in key
        else key != "symbol" or value in POINT_SYMBOLS
    )
    return value if is_valid else default


@lru_cache(4096)
def _parse_color(text: str) -> list[float]:
    return [component / 255 for component in bytes.fromhex(text[1:].ljust(8, "f"))]


def _format_colors(colors: np.ndarray) -> Any:
    components = np.ascontiguousarray(np.round(np.reshape(colors, (-1, 4)) * 255), np.uint8)
    components[components[:, 3] == 0] = 0
    indices, packed_colors = pd.factorize(components.view(">u4")[:, 0].astype(np.int64))
    texts = (format_color(int(packed).to_bytes(4)) for packed in packed_colors)
    return np.array([text[:7] if text.endswith("ff") else text for text in texts], object)[indices]
