"""Copying a region of a bound layer to an in-memory layer at the same world position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psutil
from napari.layers import Labels, Layer

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.arrays.region import (
    ProgressCallback,
    iter_blocks,
    map_region_to_level,
)
from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.client.tensor_info import get_level
from napari_biotensor.core.grid import Box
from napari_biotensor.core.pyramid import Level
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.layers.loading.layer_data import LayerData, LayerType, get_provenance
from napari_biotensor.layers.saving.label_content import get_label_features, get_stored_colors
from napari_biotensor.protocol.label_features import INDEX_COLUMN

_DISPLAY_ATTRIBUTES = ("opacity", "blending", "colormap", "contrast_limits", "gamma", "rgb")


@dataclass(frozen=True)
class ExtractPlan:
    """The region to read, and the arguments of the new layer.

    Create it on the GUI thread. `read_layer_data` can run on any thread.
    """

    view: LazyView
    arguments: dict[str, Any]
    layer_type: LayerType
    # For labels. The new layer gets the rows of those that it contains.
    get_features: Callable[[], pd.DataFrame | None] | None = None

    @property
    def nbytes(self) -> int:
        return self.view.nbytes

    def read_layer_data(self, progress: ProgressCallback | None = None) -> LayerData:
        """Read the region. Raise `InvalidRequestError` if it exceeds the available memory."""
        available_bytes = psutil.virtual_memory().available
        if self.nbytes > available_bytes:
            raise InvalidRequestError(
                f"The region needs {format_bytes(self.nbytes)}, but only "
                f"{format_bytes(available_bytes)} of memory is free: choose a smaller region or "
                "a coarser level, or save it to a file."
            )
        pixels = np.empty(self.view.shape, self.view.dtype)
        for box, block in iter_blocks(self.view, progress):
            pixels[box] = block
        if self.get_features is None or (features := self.get_features()) is None:
            return pixels, self.arguments, self.layer_type
        rows = features[features[INDEX_COLUMN].isin(pd.unique(pixels.ravel()))]
        return pixels, self.arguments | {"features": rows.reset_index(drop=True)}, self.layer_type


def plan_extract(layer: Layer, region: Box | None = None, level: int = 0) -> ExtractPlan:
    """Plan the extraction of `region` at the pyramid index `level`. No pixels are read.

    `region` is in the layer's full-resolution pixels. Omitted leading axes are included entirely.
    """
    binding = require_layer_binding(layer)
    tensor = binding.tensor
    tensor_level = get_level(tensor.info.pyramid, level)
    to_layer_axes = tensor.layout.to_layer_values
    view = binding.select_level(tensor_level, displayed_axes=range(len(tensor_level.shape)))
    layer_level = Level(
        to_layer_axes(tensor_level.factors, 1),
        tensor_level.method,
        view.shape[: len(tensor.layout.axes)],
        spacing=to_layer_axes(tensor_level.spacing, 1),
        origin=to_layer_axes(tensor_level.origin, 0),
    )
    box, first_center = map_region_to_level(region, tensor.layout.shape, layer_level)
    provenance = get_provenance(tensor.info) | {
        "image": tensor.image.link,
        "level": level,
        "region": [(span.start, span.stop) for span in box],
    }
    if tensor.layout.transform.is_anatomical:
        provenance["orientation"] = [axis.orientation for axis in tensor.layout.axes]
    name_suffix = "copy" if region is None and level == 0 else "extract"
    arguments = {name: getattr(layer, name) for name in _DISPLAY_ATTRIBUTES if hasattr(layer, name)}
    arguments |= build_transform_arguments(layer, layer_level.spacing, first_center)
    arguments |= {
        "name": f"{layer.name} {name_suffix}",
        "multiscale": False,
        "metadata": {"biotensor": provenance},
    }
    if not isinstance(layer, Labels):
        return ExtractPlan(view.select_box(box), arguments, "image")
    provenance["colors"] = get_stored_colors(layer.metadata)
    get_features = partial(get_label_features, layer, layer.features)
    return ExtractPlan(view.select_box(box), arguments, "labels", get_features)


def build_transform_arguments(
    layer: Layer, spacing: Sequence[float], first_center: Sequence[float]
) -> dict[str, Any]:
    """Derive the transform from the layer's current one, which the user may have changed."""
    affine = layer.affine
    return {
        "scale": tuple(layer.scale * spacing),
        "translate": tuple(affine.inverse(layer.data_to_world(first_center))),
        "rotate": layer.rotate,
        "shear": layer.shear,
        "affine": affine.affine_matrix,
        "units": layer.units,
        "axis_labels": layer.axis_labels,
    }
