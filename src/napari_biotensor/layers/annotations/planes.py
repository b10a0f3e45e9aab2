"""The slider axes of an image's layer, and their keys in `Roi.plane`."""

from typing import NamedTuple

from napari.layers import Layer

from napari_biotensor.core import axes
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.saving.layer_properties import get_layer_transform


class PlaneAxis(NamedTuple):
    # The tensor's axis, or the role of an axis of another layer. None if annotations lack it.
    key: int | str | None
    size: int
    label: str


def list_plane_axes(layer: Layer) -> list[PlaneAxis]:
    """Return the axes of `layer` before y and x. Unnamed ones are z, and t before that."""
    if binding := get_layer_binding(layer):
        layout_axes = binding.tensor.layout.axes[:-2]
        return [PlaneAxis(axis.tensor_axis, axis.size, axis.label) for axis in layout_axes]
    labels = get_layer_transform(layer).dim_labels[:-2]
    roles = list(map(axes.get_role, labels))
    unused_roles = [role for role in "tz" if role not in roles]
    keys = [role or (unused_roles.pop() if unused_roles else None) for role in reversed(roles)]
    sizes = layer.extent.data[1, :-2].round() + 1
    return [
        PlaneAxis(key, int(size), key or label)
        for key, size, label in zip(reversed(keys), sizes, labels, strict=True)
    ]
