"""Carrying a user's calibration or alignment over to the layer that replaces a bound layer."""

from functools import partial

import numpy as np

from napari_biotensor.layers.loading.layer_binding import PixelLayer, require_layer_binding
from napari_biotensor.layers.viewer.coordinates import get_linear_matrix, get_world_basis

_TRANSFORM_ATTRIBUTES = ("units", "scale", "translate", "rotate", "shear")


def copy_changed_transform(old_layer: PixelLayer, new_layer: PixelLayer) -> None:
    """Give `new_layer` the transform of `old_layer`, if that is not the one of its tensor."""
    if old_layer.axis_labels != new_layer.axis_labels:
        return
    layout = require_layer_binding(old_layer).tensor.layout
    has_own_units = all(
        unit == axis.unit for unit, axis in zip(old_layer.units, layout.axes, strict=True)
    )
    is_close = partial(np.allclose, rtol=1e-9, atol=1e-12)
    if (
        has_own_units
        and is_close(get_linear_matrix(old_layer), layout.transform.matrix)
        and is_close(get_world_basis(old_layer)[0], [axis.offset for axis in layout.axes])
    ):
        return
    for name in _TRANSFORM_ATTRIBUTES:
        setattr(new_layer, name, getattr(old_layer, name))
    new_layer.affine = old_layer.affine.affine_matrix
