"""Tests for the Olympus reader."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import microscopes
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


@pytest.mark.parametrize("name", ["a.oib", "a.oif"])
def test_missing_plane_shifts_no_other(data_directory, serve_image, name):
    pixels = make_noise((2, 3, 8, 9))
    microscopes.write_olympus(data_directory / name, pixels, (2, 1, 1), ("DAPI", "Cy5"), [(1, 1)])
    image = serve_image()
    assert [channel.name for channel in image.channels] == ["DAPI", "Cy5"]
    assert_array_equal(np.asarray(image.array[:, 2]), pixels[:, 2])
    with pytest.raises(bt.ReadError, match="never acquired"):
        np.asarray(image.array[1, 1])
