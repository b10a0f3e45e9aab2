"""Palettes, inverted grays, color spaces and ImageJ's value calibration."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.color import rgb2lab

from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise

INDICES = make_noise((9, 11), "u1")
RGB = make_noise((9, 11, 3), "u1")
RAMP = np.arange(256, dtype="u2")


@pytest.mark.parametrize(
    ("ramp", "is_inverted"), [(RAMP * 257, False), (RAMP * 256, False), (RAMP[::-1] * 257, True)]
)
def test_gray_palette_keeps_the_stored_values(data_directory, serve_image, ramp, is_inverted):
    tifffile.imwrite(
        data_directory / "a.tif", INDICES, photometric="palette", colormap=np.tile(ramp, (3, 1))
    )
    image = serve_image()
    assert_array_equal(image.pixels, INDICES)
    assert [(c.color, c.inverted) for c in image.channels] == [((255, 255, 255), is_inverted)]


def test_png_with_a_gray_palette_is_gray(data_directory, serve_image):
    Image.fromarray(INDICES).convert("P").save(data_directory / "a.png")
    assert_array_equal(serve_image().pixels, INDICES)


@pytest.mark.parametrize("is_ome", [False, True])
def test_white_is_zero_is_inverted_only_for_display(data_directory, serve_image, is_ome):
    tifffile.imwrite(data_directory / "a.tif", INDICES, photometric="miniswhite", ome=is_ome)
    image = serve_image()
    assert_array_equal(image.pixels.squeeze(), INDICES)
    assert image.channels[0].inverted


@pytest.mark.parametrize("mode", ["YCbCr", "CMYK"])
@pytest.mark.parametrize("is_planar", [False, True])
def test_color_space_is_converted_to_rgb(data_directory, serve_image, mode, is_planar):
    samples = np.asarray(Image.fromarray(RGB).convert(mode))
    options = {"photometric": "ycbcr" if mode == "YCbCr" else "separated"}
    if is_planar:
        samples, options["planarconfig"] = np.moveaxis(samples, -1, 0), "separate"
    tifffile.imwrite(data_directory / "a.tif", samples, **options)
    image = serve_image()
    assert image.labels == "y x s"
    np.testing.assert_allclose(image.pixels.astype(int), RGB, atol=3)


def test_cielab_is_converted_to_rgb(data_directory, serve_image):
    pastel = RGB // 2 + 100
    lab = np.round(rgb2lab(pastel) * [2.55, 1, 1]).astype(int).astype("u1")
    tifffile.imwrite(data_directory / "a.tif", lab, photometric="cielab")
    np.testing.assert_allclose(serve_image().pixels.astype(int), pastel, atol=4)


@pytest.mark.parametrize(
    ("entries", "dtype", "function"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, "i2", lambda x: x - 32768),
        ({"cf": 1, "c0": 0.5, "c1": 2.0, "c2": 0.25}, "f8", lambda x: 0.5 + 2 * x + x**2 / 4),
        ({"cf": 4, "c0": 2.0, "c1": 0.001}, "f8", lambda x: 2 * np.exp(x / 1000)),
    ],
)
def test_imagej_calibration_function_is_applied(
    data_directory, serve_image, entries, dtype, function
):
    stored = make_noise((9, 11))
    tifffile.imwrite(
        data_directory / "a.tif", stored, imagej=True, metadata=entries | {"min": 10, "max": 900}
    )
    image = serve_image()
    assert image.info.dtype == dtype
    np.testing.assert_allclose(image.pixels, function(stored.astype(float)))
    assert image.channels[0].window == pytest.approx((function(10), function(900)))


def test_unknown_calibration_function_is_refused_by_number(data_directory, get_source_error):
    tifffile.imwrite(data_directory / "a.tif", INDICES, imagej=True, metadata={"cf": 77})
    assert "calibration function 77" in get_source_error()
