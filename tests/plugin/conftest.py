"""A server for the tests of the plugin's entry points."""

import numpy as np
import pytest

from tests.support import images


@pytest.fixture(autouse=True)
def discover_plugin(plugin):
    """napari's settings can be redirected only before their first use."""


@pytest.fixture
def quadrant_server(start_server, tmp_path):
    """A server with one image of 600 × 500 µm at the offset (100, 200).

    Its blue channel is bright in the top left quadrant, and its green one in the bottom right.
    """
    pixels = np.zeros((2, 3, 2400, 2000), "u2")
    pixels[0, :, :1200, :1000] = 3000
    pixels[1, :, 1200:, 1000:] = 3000
    channels = [{"label": "DNA", "color": "0000FF"}, {"label": "Actin", "color": "00FF00"}]
    images.write_ome_zarr(
        tmp_path / "data/a b.zarr",
        pixels,
        "czyx",
        scale=[1, 2, 0.25, 0.25],
        offset=[0, 0, 100, 200],
        chunks=(1, 1, 512, 512),
        attributes={"omero": {"channels": channels}},
    )
    return start_server(tmp_path / "data")
