"""Data, servers and connected windows for the GUI tests."""

import numpy as np
import pytest

from tests.support import images
from tests.support.upstream import UpstreamServer


@pytest.fixture
def data_directory(tmp_path):
    """A directory with one OME-Zarr image that has a label set, and two NumPy files."""
    directory = tmp_path / "data"
    image_path = images.write_ome_zarr(
        directory / "cells.zarr", images.make_noise((2, 3, 80, 90)), "czyx", scale=[1, 2, 0.5, 0.5]
    )
    images.add_label_set(
        image_path, "nuclei", images.make_noise((1, 3, 80, 90), "u1", max_value=4), "czyx"
    )
    for name in ("well 10", "well 2"):
        np.save(directory / f"{name}.npy", images.make_noise((50, 60)))
    return directory


@pytest.fixture
def gradient_stack(tmp_path):
    """The path of an image whose plane `z` has the uniform gray value `10 + 4 * z`."""
    pixels = np.broadcast_to(np.arange(10, 250, 4, dtype="u1")[:, None, None], (60, 64, 64))
    attributes = {"omero": {"channels": [{"window": {"start": 0, "end": 255}}]}}
    return images.write_ome_zarr(
        tmp_path / "data/gradient", pixels, "zyx", chunks=(1, 64, 64), attributes=attributes
    )


@pytest.fixture
def running_server(start_server, data_directory):
    """A writable server of `data_directory`."""
    return start_server(data_directory, writable=True)


@pytest.fixture
def connected_window(window, running_server):
    """A window whose dock shows the catalog of `running_server`."""
    window.enter_address(running_server.url)
    window.wait_for_row("cells.zarr")
    return window


@pytest.fixture
def upstream():
    """A mock of the upstream server, which records its requests."""
    with UpstreamServer(protocol=2, stubs=False, tree=False) as server:
        yield server
