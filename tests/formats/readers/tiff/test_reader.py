"""Tests for the axes, series and pixel formats of the TIFF reader."""

import numpy as np
import pytest
import tifffile

import napari_biotensor as bt
from napari_biotensor.core import grid
from tests.formats.helpers import assert_array_equal, open_dataset, to_approx
from tests.support.images import make_noise, write_ome_tiff

RGB_PIXELS = make_noise((64, 96, 3), "u1")


def test_ome_tiff_has_canonical_axis_order_and_channel_metadata(data_directory, serve_image):
    pixels = make_noise((3, 2, 4, 9, 8))
    channels = {"Name": ["DNA", "Zoë"], "Color": [65535, 16711935]}
    write_ome_tiff(
        data_directory / "a.ome.tif",
        pixels,
        "ZCTYX",
        Channel=channels,
        PhysicalSizeX=250,
        PhysicalSizeXUnit="nm",
    )
    image = serve_image()
    assert_array_equal(image.pixels, pixels.transpose(2, 1, 0, 3, 4))
    assert [(channel.name, channel.color) for channel in image.channels] == [
        ("DNA", (0, 0, 255)),
        ("Zoë", (0, 255, 0)),
    ]
    assert image.pixel_sizes == to_approx({"x": 0.25})


def test_series_are_separate_tensors_with_separate_pyramids(data_directory, serve_images):
    pixels = make_noise((64, 64))
    with tifffile.TiffWriter(data_directory / "a.ome.tif") as tiff:
        tiff.write(pixels, subifds=1, tile=(16, 16))
        tiff.write(pixels[::2, ::2] + 1, subfiletype=1, tile=(16, 16))
        tiff.write(RGB_PIXELS, photometric="rgb")
    first, second = serve_images().values()
    assert_array_equal(np.squeeze(np.asarray(first.levels[1])), pixels[::2, ::2] + 1)
    assert_array_equal(np.squeeze(second.pixels), RGB_PIXELS)


def test_planar_rgb_palette_and_bilevel_images_are_decoded(data_directory, serve_images):
    palette = make_noise((3, 256), "u1").astype("u2") * 257
    indices = make_noise((9, 9), "u1")
    planes = np.moveaxis(RGB_PIXELS, -1, 0)
    tifffile.imwrite(
        data_directory / "planar.tif", planes, photometric="rgb", planarconfig="separate"
    )
    tifffile.imwrite(
        data_directory / "palette.tif", indices, photometric="palette", colormap=palette
    )
    tifffile.imwrite(data_directory / "bilevel.tif", indices > 99, photometric="minisblack")
    expected = {
        "planar.tif": RGB_PIXELS,
        "palette.tif": (palette.T // 257).astype("u1")[indices],
        "bilevel.tif": indices > 99,
    }
    for name, pixels in expected.items():
        (image,) = serve_images(name).values()
        assert_array_equal(image.pixels, pixels)


@pytest.mark.parametrize("description", [None, "ImageJ=1.54\nimages=12\nslices=12\n"])
@pytest.mark.parametrize("file_options", [{}, {"bigtiff": True, "byteorder": ">"}])
@pytest.mark.parametrize(
    ("options", "other_options", "other_dtype"),
    [
        ({}, {}, "i2"),
        ({}, {"compression": "zlib"}, "u2"),
        ({"compression": "zlib"}, {"compression": "zlib", "predictor": True}, "u2"),
        ({"photometric": "rgb"}, {"photometric": "rgb"}, "u4"),
    ],
)
def test_page_that_is_stored_unlike_its_stack_is_an_error(
    tmp_path, description, file_options, options, other_options, other_dtype
):
    pages = make_noise((12, 8, 10, 3) if "photometric" in options else (12, 8, 10))
    with tifffile.TiffWriter(tmp_path / "a.tif", **file_options) as writer:
        for index, page in enumerate(pages):
            writer.write(
                page.astype(other_dtype) if index == 4 else page,
                description=None if index else description,
                metadata=None,
                **(other_options if index == 4 else options),
            )
    level = open_dataset(tmp_path / "a.tif").tensors[0].levels[0]
    page_box = grid.make_full_box(pages.shape[1:])
    assert_array_equal(level.read_box((slice(5, 12), *page_box)), pages[5:])
    with pytest.raises(bt.ReadError, match="unlike"):
        level.read_box((slice(4, 5), *page_box))
    if level.blocks:
        with pytest.raises(bt.ReadError, match="unlike"):
            level.blocks.read_blocks([(slice(4, 5), *page_box)])
