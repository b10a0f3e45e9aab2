"""Tests for the Imaris reader."""

import numpy as np

from tests.formats.factories import vendors
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


def test_levels_are_served_without_padding(data_directory, serve_image):
    pixels = make_noise((1, 2, 5, 41, 37))
    levels = [pixels, pixels[..., :-1:2, :-1:2]]
    vendors.write_imaris(data_directory / "a.ims", levels, (2, 0.5, 0.5))
    image = serve_image()
    assert_array_equal(image.pixels, pixels[0])
    assert_array_equal(np.asarray(image.levels[1]), pixels[0, ..., :-1:2, :-1:2])
