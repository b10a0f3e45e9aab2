"""The colors in the OME-Zarr attribute `image-label`."""

from collections.abc import Mapping, Sequence
from numbers import Integral

from napari_biotensor.core.metadata.coercion import as_list, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import InvalidRequestError

# 8-bit RGBA by label. The key None has the color of all other labels.
LabelColors = dict[int | None, tuple[int, ...]]

# This project's addition to `image-label`.
_DEFAULT_COLOR_KEY = "biotensor-default-rgba"


def parse_label_colors(metadata: Metadata) -> LabelColors:
    entries = {
        value: get_nested(entry, "rgba")
        for entry in as_list(get_nested(metadata, "image-label", "colors"))
        if isinstance(value := get_nested(entry, "label-value"), int)
    }
    default = get_nested(metadata, "image-label", _DEFAULT_COLOR_KEY)
    return {
        value: tuple(round(min(max(parse_float(component) or 0, 0), 255)) for component in rgba)
        for value, rgba in [*entries.items(), (None, default)]
        if isinstance(rgba, list) and len(rgba) == 4
    }


def build_image_label(colors: Mapping[int | None, Sequence[int]]) -> Metadata:
    """Return the attribute for `colors`, which are RGB or RGBA. Raise if any is not 8-bit."""
    image_label: Metadata = {}
    for value, color in colors.items():
        components = list(color) if hasattr(color, "__len__") else []
        is_valid = len(components) in (3, 4) and all(
            isinstance(component, Integral) and 0 <= int(component) <= 255
            for component in components
        )
        if not (is_valid and (value is None or isinstance(value, Integral))):
            raise InvalidRequestError(
                f"colors must map labels to 3 or 4 integers up to 255; got {value!r}: {color!r}."
            )
        rgba = [*map(int, components), 255][:4]
        if value is None:
            image_label[_DEFAULT_COLOR_KEY] = rgba
        else:
            image_label.setdefault("colors", []).append({"label-value": int(value), "rgba": rgba})
    return image_label
