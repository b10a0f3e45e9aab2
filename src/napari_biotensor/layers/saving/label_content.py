"""The features and colors of any Labels layer, in the form in which they are stored."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps.colormap import LabelColormapBase

from napari_biotensor.core.metadata.label_colors import LabelColors
from napari_biotensor.layers.loading.label_colors import read_colors
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.protocol.label_features import INDEX_COLUMN


def get_label_features(layer: Labels, features: pd.DataFrame) -> pd.DataFrame | None:
    """Return the `features` of `layer` with the label of each row, or None if there are none."""
    if features.empty:
        binding = get_layer_binding(layer)
        is_loading = binding and binding.tensor.features is None
        return binding.tensor.load_features() if binding and is_loading else None
    # Without the column, napari gives each label the row at its position.
    return (
        features.copy() if INDEX_COLUMN in features else features.assign(index=range(len(features)))
    )


def get_label_colors(colormap: LabelColormapBase, metadata: Mapping[str, Any]) -> LabelColors:
    return read_colors(colormap, get_stored_colors(metadata))


def get_stored_colors(metadata: Mapping[str, Any]) -> LabelColors:
    """Return the colors with which a layer, or the one that it is an extract of, was opened."""
    return dict(metadata.get("biotensor", {}).get("colors", {}))
