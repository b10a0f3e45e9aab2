"""Keeping the viewer's axis order to the views that napari can draw of a turned layer."""

import numpy as np
from napari.components import ViewerModel
from napari.utils.notifications import show_warning
from numpy.typing import ArrayLike

from napari_biotensor.layers.loading.layer_binding import list_bound_layers
from napari_biotensor.layers.napari_compat import connect_before_slicing

# A displayed plane that keeps less than this fraction of its area is considered edge-on.
_MIN_PROJECTED_AREA = 0.5


def guard_axis_order(viewer: ViewerModel) -> None:
    """Undo each change of the axis order that `reset_invalid_order` refuses."""

    def check_layers() -> None:
        # The order event that is being emitted delivers the corrected order.
        with viewer.dims.events.order.blocker():
            for layer, _ in list_bound_layers(viewer):
                reset_invalid_order(viewer, layer.rotate)

    connect_before_slicing(viewer.dims.events.order, check_layers)


def reset_invalid_order(viewer: ViewerModel, rotation: ArrayLike) -> None:
    """Restore the default order if the current one displays only one axis of a turned plane.

    napari inverts the transform of the displayed axes alone, which is singular in that case.
    """
    matrix, dims = np.asarray(rotation), viewer.dims
    offset = dims.ndim - len(matrix)
    for axis_count in (2, 3):
        axes = [axis - offset for axis in dims.order[-axis_count:] if axis >= offset]
        if abs(np.linalg.det(matrix[np.ix_(axes, axes)])) < _MIN_PROJECTED_AREA:
            dims.order = tuple(range(dims.ndim))
            show_warning(
                "napari cannot show a layer from the side if its planes are turned. "
                "The default axis order was restored."
            )
            return
