"""Tests for the MRC reader."""

import numpy as np
import pytest

from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


def test_axis_order_follows_header_mapping(data_directory, serve_image):
    volume = make_noise((4, 9, 7))
    volumes.write_mrc(data_directory / "a.mrc", volume, mapc=2, mapr=1)
    assert_array_equal(serve_image().pixels, volume.transpose(0, 2, 1))


@pytest.mark.parametrize(
    "header", [{"origin": (10, 20, 30)}, {"nxstart": 5, "nystart": 10, "nzstart": 15}]
)
def test_origin_or_start_indices_position_the_map(data_directory, serve_image, header):
    volumes.write_mrc(data_directory / "a.ccp4", np.ones((2, 3, 4), "f4"), (2, 2, 2), **header)
    assert serve_image().offsets == pytest.approx([0.003, 0.002, 0.001])
