"""The calibration, channels and value calibration function of an ImageJ TIFF."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from tifffile import PHOTOMETRIC, TiffPage

from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata, apply_lookup_table
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.metadata import make_calibration, make_window
from napari_biotensor.formats.readers.tiff.colors import apply_page_display
from napari_biotensor.formats.readers.tiff.resolution import get_pixel_step, parse_tag_calibration

# ImageJ's channel colors for a composite image that has no lookup tables.
_DEFAULT_COLORS = (
    (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255),
    (0, 255, 255), (255, 0, 255), (255, 255, 0),
)  # fmt: skip
_NO_FUNCTION, _OPTICAL_DENSITY = 20, 21
# By the value of the entry "cf". Each takes the stored values and the entries "c0", "c1" and so on.
_CALIBRATION_FUNCTIONS: dict[int, Callable[..., Any]] = {
    **dict.fromkeys((0, 1, 2, 3, 16, 17, 18, 19), lambda x, *c: polyval(x, c)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * x),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    8: lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),
    9: lambda x, a, b, c: a + b * np.log(x - c),
    10: lambda x, a, b, c, d: np.where((x >= a) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0),
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2)),
    13: lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
}


def parse_imagej_calibration(imagej: Metadata, page: TiffPage) -> dict[str, AxisCalibration]:
    unit = _unescape_unicode(imagej.get("unit"))
    # ImageJ omits a spacing of 1.
    steps = {axis: get_pixel_step(page, axis) for axis in "YX"} | {"Z": imagej.get("spacing", 1)}
    calibration = {
        axis: make_calibration(
            step,
            _unescape_unicode(imagej.get(f"{axis.lower()}unit")) or unit,
            offset_pixels=-(parse_float(imagej.get(f"{axis.lower()}origin")) or 0.0),
        )
        for axis, step in steps.items()
    }
    if not unit:  # Other programs put the unit in the ResolutionUnit tag, or omit it.
        calibration = parse_tag_calibration(page)
        if not any(axis.unit for axis in calibration.values()) and steps["X"]:
            ratio = (parse_float(imagej.get("spacing")) or 0.0) / steps["X"]
            calibration["Z"] = make_calibration(ratio, "")
    time_unit = _unescape_unicode(imagej.get("tunit")) or "s"
    return {**calibration, "T": make_calibration(imagej.get("finterval"), time_unit)}


def build_value_table(imagej: Metadata, page: TiffPage) -> Pixels | None:
    """Return the calibrated value of each stored one from the least, or None if they are equal."""
    code, dtype = imagej.get("cf", _NO_FUNCTION), page.dtype
    # ImageJ applies the function only to 8-bit and 16-bit gray images.
    if code == _NO_FUNCTION or page.samplesperpixel > 1 or dtype not in ("u1", "u2", "i2"):
        return None
    stored = np.arange(256 ** np.dtype(dtype).itemsize, dtype=float)
    if code == _OPTICAL_DENSITY and dtype == "u1":
        transmission = 255 - stored if page.photometric == PHOTOMETRIC.MINISWHITE else stored
        return np.asarray(np.log10(255 / np.maximum(transmission, 0.5)))
    if code not in _CALIBRATION_FUNCTIONS:
        raise ReadError(f"ImageJ's calibration function {code} is not supported.")
    coefficients = [parse_float(imagej[key]) for i in range(9) if (key := f"c{i}") in imagej]
    with np.errstate(all="ignore"):
        table: Pixels = _CALIBRATION_FUNCTIONS[code](stored, *coefficients)
    if imagej.get("zeroclip") is True:
        table = np.maximum(table, 0)
    if np.array_equal(table, stored + np.iinfo(dtype).min):
        return None
    for candidate in (np.int16, np.int32):
        limits = np.iinfo(candidate)
        if np.array_equal(table, np.clip(np.round(table), limits.min, limits.max)):
            return table.astype(candidate)
    return table


def parse_imagej_channels(imagej: Metadata, page: TiffPage) -> list[Channel]:
    count = int(imagej.get("channels", 1))
    lookup_tables = np.reshape(imagej.get("LUTs", []), (-1, 3, 256))
    ranges = imagej.get("Ranges") or (imagej.get("min"), imagej.get("max"))
    value_table = build_value_table(imagej, page)
    # Labels are per slice. They are channel names only if they repeat with the channel index.
    labels = imagej.get("Labels") or []
    names: list[str] = []
    if count > 1 and labels == labels[:count] * (len(labels) // count):
        names = labels[:count]
    channels = []
    for index in range(count):
        window = make_window(get_nested(ranges, 2 * index), get_nested(ranges, 2 * index + 1))
        channel = Channel(as_text(get_nested(names, index)), window=window)
        if index < len(lookup_tables):
            channel = apply_lookup_table(channel, lookup_tables[index].T)
        elif count == 1:
            channel = apply_page_display(channel, page)
        elif imagej.get("mode") == "composite" and index < len(_DEFAULT_COLORS):
            channel = replace(channel, color=_DEFAULT_COLORS[index])
        if channel.lookup_table and window is None:
            channel = replace(channel, window=(0.0, 255.0) if page.dtype == "u1" else None)
        channels.append(
            channel if value_table is None else _calibrate_display(channel, value_table)
        )
    return channels


def _calibrate_display(channel: Channel, value_table: Pixels) -> Channel:
    """Convert display settings for stored values, which may run opposite to calibrated ones."""
    window = channel.window or (0, len(value_table) - 1)
    low, high = value_table[np.clip(window, 0, len(value_table) - 1).astype(int)].tolist()
    if low > high:
        table = channel.lookup_table[::-1]
        channel = replace(channel, inverted=not (table or channel.inverted), lookup_table=table)
    return replace(channel, window=channel.window and make_window(*sorted([low, high])))


def _unescape_unicode(value: object) -> str:
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), as_text(value))
