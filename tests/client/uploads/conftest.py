"""A writable server for the upload tests."""

import numpy as np
import pytest

from tests.support import images


@pytest.fixture
def server(start_server, tmp_path):
    """A writable server with the calibrated image "cells", of shape (2, 3, 1100, 1100)."""
    images.write_ome_zarr(
        tmp_path / "data/cells", np.zeros((2, 3, 1100, 1100), "u1"), "czyx", scale=[1, 2, 0.5, 0.5]
    )
    return start_server(tmp_path / "data", writable=True)
