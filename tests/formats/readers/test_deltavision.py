"""Tests for the DeltaVision reader."""

from tests.formats.factories import microscopes
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


def test_interleaved_wavelengths_are_named_channels(data_directory, serve_image):
    pixels = make_noise((2, 4, 3, 8, 9))
    microscopes.write_deltavision(data_directory / "a.dv", pixels, (2, 1, 1), (435, 528, 617))
    image = serve_image()
    assert_array_equal(image.pixels, pixels.swapaxes(1, 2))
    assert [channel.name for channel in image.channels] == ["435 nm", "528 nm", "617 nm"]
