"""The transform and the display of any layer, in the form in which files and servers store them."""

import numpy as np
from napari.layers import Image, Layer

from napari_biotensor.core import axes
from napari_biotensor.core.metadata.ome_parsing import (
    LOOKUP_TABLE_SIZE,
    Channel,
    apply_lookup_table,
)
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.layers.loading.axis_layout import PIXEL_UNIT
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.viewer import coordinates


def get_layer_channel(layer: Image, name: str = "") -> Channel:
    """Return the contrast limits and the colormap of `layer`."""
    low, high = map(float, layer.contrast_limits)
    table = np.round(255 * layer.colormap.map(np.linspace(0, 1, LOOKUP_TABLE_SIZE))[:, :3])
    return apply_lookup_table(Channel(name, window=(low, high)), table.astype(int))


def get_layer_transform(layer: Layer) -> Transform:
    """Return the transform from the indices of `layer` to its world, with a name for each axis."""
    if binding := get_layer_binding(layer):
        orientations = [axis.orientation for axis in binding.tensor.layout.axes]
    else:
        orientations = layer.metadata.get("biotensor", {}).get("orientation") or [""] * layer.ndim
    unit_names = [f"{unit:D}" for unit in layer.units]
    world_axes = tuple(
        AxisCalibration(
            unit="" if unit in (PIXEL_UNIT, "dimensionless") else unit, orientation=name
        )
        for unit, name in zip(unit_names, orientations, strict=True)
    )
    return Transform(tuple(_infer_dim_labels(layer)), world_axes).with_matrix(
        coordinates.get_linear_matrix(layer), coordinates.get_world_basis(layer)[0]
    )


def _infer_dim_labels(layer: Layer) -> list[str]:
    """Return the layer's axis labels, with a name for each axis that napari only numbered."""
    labels = [str(label) for label in layer.axis_labels]
    for axis, label in enumerate(labels):
        if label.removeprefix("axis ").lstrip("-").isdigit():
            role = _infer_axis_role(layer, axis - len(labels))
            is_available = role and axes.find_axis(role, labels) is None
            labels[axis] = role if is_available else f"dim{axis}"
    return labels


def _infer_axis_role(layer: Layer, negative_index: int) -> str:
    """Return "t", "z", "y" or "x" from the unit and index of an axis, or "" if it is unknown."""
    unit = layer.units[negative_index]
    if unit.is_compatible_with("second"):
        return "t"
    if negative_index == -3 and unit.is_compatible_with("meter"):
        return "z"
    return {-2: "y", -1: "x"}.get(negative_index, "")
