"""Conversion between the stored colors of a label set and the colormap of its layer."""

from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap, label_colormap
from napari.utils.colormaps.colormap import LabelColormapBase

from napari_biotensor.core.metadata.label_colors import LabelColors

# Lengths of the color cycle, of which napari allows at most 65,535. They are primes, so that large
# labels that share a position in one are unlikely to in the next.
_CYCLE_LENGTHS = (65_521, 65_519, 65_497)
# The length of the cycle that napari gives a new layer.
_DEFAULT_COLOR_COUNT = 49
_FALLBACK_COLOR = (153, 153, 153, 255)


def build_colormap(colors: LabelColors, dtype: np.dtype[Any]) -> LabelColormapBase | None:
    """Return a colormap in which labels without a color have napari's, or None for napari's own."""
    limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    listed = {
        value: color
        for value, color in colors.items()
        if value and limits.min <= value <= limits.max
    }
    if not listed and None not in colors:
        return None
    rgba = np.array(list(listed.values())).reshape(-1, 4) / 255
    for length in () if None in colors or min(listed) < 0 else _CYCLE_LENGTHS:
        length = min(length, limits.max)
        positions = [(value - 1) % length + 1 for value in listed]
        cycle = label_colormap(_DEFAULT_COLOR_COUNT).map(np.arange(length + 1, dtype=np.uint32))
        cycle[positions] = rgba
        if np.allclose(cycle[positions], rgba):
            return CyclicLabelColormap(colors=cycle)
    default = np.divide(colors.get(None, _FALLBACK_COLOR), 255)
    color_dict = dict(zip(listed, rgba, strict=True)) | {0: np.zeros(4), None: default}
    return DirectLabelColormap(color_dict=color_dict)


def read_colors(colormap: LabelColormapBase, stored_colors: LabelColors) -> LabelColors:
    """Return the colors to store of a layer that was opened with `stored_colors`.

    Of a cyclic colormap, they are those of `stored_colors` that it still shows.
    """
    if isinstance(colormap, DirectLabelColormap):
        return {
            value if value is None else int(value): _to_bytes(color)
            for value, color in colormap.color_dict.items()
            if value != 0
        }
    cycle = colormap.colors
    return {
        value: color
        for value, color in stored_colors.items()
        if value and _to_bytes(cycle[(value - 1) % (len(cycle) - 1) + 1]) == color
    }


def has_unstored_colors(colormap: LabelColormapBase, stored_colors: LabelColors) -> bool:
    """Return whether `colormap` is a cycle other than napari's, as after a shuffle."""
    if isinstance(colormap, DirectLabelColormap) or read_colors(colormap, stored_colors):
        return False
    return not np.array_equal(colormap.colors, label_colormap(_DEFAULT_COLOR_COUNT).colors)


def _to_bytes(color: Any) -> tuple[int, ...]:
    return tuple(round(255 * float(component)) for component in color)
