"""The entries of File > Open Sample."""

import pytest
from napari.components import ViewerModel

from napari_biotensor.layers.settings import PLUGIN_NAME


# The `make_window` fixture provides a home directory, and stops the local server afterwards.
@pytest.mark.usefixtures("make_window", "shared_samples")
@pytest.mark.parametrize(("sample", "layer_count"), [("cells", 4), ("timelapse", 1), ("slide", 1)])
def test_sample_opens_as_visible_calibrated_layers(sample, layer_count):
    viewer = ViewerModel()
    layers = viewer.open_sample(PLUGIN_NAME, sample)
    assert len(layers) == layer_count and all(layer.visible for layer in layers)
    assert all(str(layer.units[-1]) == "micrometer" for layer in layers)
