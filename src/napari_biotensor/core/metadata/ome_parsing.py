"""Parse channels, names and label colors from the two metadata formats that servers send.

The formats are OME-Zarr attributes, and OME-XML converted to JSON under the key `images`. Both
come from untrusted files, so an invalid value is treated as missing.
"""

import dataclasses
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested, parse_float

Metadata = dict[str, Any]
Color = tuple[int, int, int]

# The key of an `omero` channel that lists the entries that were written only to be valid.
PLACEHOLDERS_KEY = "placeholders"
LOOKUP_TABLE_SIZE = 256


@dataclass(frozen=True)
class Channel:
    """The name and display settings of a channel.

    Attributes
    ----------
    name : str
        Name of the channel; empty if it has none.
    color : tuple of int or None
        Red, green and blue, each from 0 to 255.
    window : tuple of float or None
        Contrast limits.
    active : bool or None
        Whether the channel is visible when the image is opened.
    inverted : bool
        Whether the lowest value has `color`, and the highest is black.
    lookup_table : tuple of tuple of int
        256 colors from the lowest to the highest value, which replace `color`; usually empty.
    """

    name: str = ""
    color: Color | None = None
    window: tuple[float, float] | None = None
    active: bool | None = None
    inverted: bool = False
    lookup_table: tuple[Color, ...] = dataclasses.field(default=(), repr=False)


def apply_lookup_table(channel: Channel, table: Pixels) -> Channel:
    """Return `channel` with the colors of `table`, which has one 8-bit RGB row for each entry."""
    table = table[np.linspace(0, len(table) - 1, LOOKUP_TABLE_SIZE).round().astype(int)]
    for is_inverted, ramp in ((False, table), (True, table[::-1])):
        if np.allclose(ramp, np.linspace(0, ramp[-1], LOOKUP_TABLE_SIZE), atol=1.5):
            return replace(channel, color=tuple(ramp[-1].tolist()), inverted=is_inverted)
    colors = tuple((red, green, blue) for red, green, blue in table.tolist())
    return replace(channel, color=None, inverted=False, lookup_table=colors)


def unwrap_ome_attributes(attributes: Metadata) -> Metadata:
    """Move the entries under OME-Zarr 0.5's key "ome" to the top level, as in version 0.4."""
    nested = attributes.get("ome")
    top_level = {key: value for key, value in attributes.items() if key != "ome"}
    return top_level | nested if isinstance(nested, dict) else attributes


def parse_channels(metadata: Metadata, field: str) -> tuple[Channel, ...]:
    """Return the channels of OME-Zarr's `omero` entry, or else of the OME-XML image `field`."""
    omero_channels = as_list(get_nested(metadata, "omero", "channels"))
    xml_channels = as_list(get_nested(find_xml_image(metadata, field), "pixels", "channels"))
    channels = []
    for index, entry in enumerate(omero_channels or xml_channels):
        xml_name = as_text(get_nested(xml_channels, index, "name"))
        active = get_nested(entry, "active")
        placeholders = as_list(get_nested(entry, PLACEHOLDERS_KEY))
        channels.append(
            Channel(
                as_text(get_nested(entry, "label")) or xml_name,
                None if "color" in placeholders else parse_color(get_nested(entry, "color")),
                None if "window" in placeholders else _parse_window(get_nested(entry, "window")),
                active if isinstance(active, bool) else None,
                get_nested(entry, "inverted") is True,
                _parse_lookup_table(as_text(get_nested(entry, "lookupTable"))),
            )
        )
    return tuple(channels)


def parse_image_name(metadata: Metadata, field: str) -> str:
    """Return the name of the OME-XML image `field`, or ""."""
    return as_text(get_nested(find_xml_image(metadata, field), "name"))


def find_xml_image(metadata: Metadata, field: str) -> Metadata | None:
    """Return the image whose id is `field`, or else the only image."""
    images = [image for image in as_list(get_nested(metadata, "images")) if isinstance(image, dict)]
    for image in images:
        if image.get("id") == field:
            return image
    return images[0] if len(images) == 1 else None


def parse_color(value: Any) -> Color | None:
    """Parse OME-XML's signed RGBA integer, OME-Zarr's hex digits, or a CSS color."""
    if isinstance(value, int):
        return value >> 24 & 255, value >> 16 & 255, value >> 8 & 255
    text = as_text(value).strip()
    if not text:
        return None
    if re.fullmatch("[0-9a-fA-F]{6}", text):
        red, green, blue = bytes.fromhex(text)
        return red, green, blue
    # ome-types serializes colors with this module. Importing it takes 0.1 s.
    from pydantic_extra_types import color

    try:
        red, green, blue = color.Color(text).as_rgb_tuple()[:3]
    except ValueError:
        return None
    return red, green, blue


def _parse_window(window: Any) -> tuple[float, float] | None:
    start, end = parse_float(get_nested(window, "start")), parse_float(get_nested(window, "end"))
    return (start, end) if start is not None and end is not None and start < end else None


def _parse_lookup_table(digits: str) -> tuple[Color, ...]:
    if not re.fullmatch(f"[0-9a-fA-F]{{{6 * LOOKUP_TABLE_SIZE}}}", digits):
        return ()
    values = bytes.fromhex(digits)
    return tuple(zip(values[0::3], values[1::3], values[2::3], strict=True))
