"""Tests for the calibration of TIFF files that have no OME-XML."""

import numpy as np
import pytest
import tifffile

from napari_biotensor.core.metadata.ome_parsing import parse_channels
from tests.formats.helpers import to_approx
from tests.support.images import make_noise


def test_default_dpi_gives_no_calibration(data_directory, serve_image):
    pixels = make_noise((64, 96, 3), "u1")
    tifffile.imwrite(data_directory / "a.tif", pixels, resolution=(72, 72), resolutionunit="inch")
    assert serve_image().pixel_sizes == {}


@pytest.mark.parametrize("unit", ["micron", "um", "\\u00B5m", "Microns"])
def test_imagej_micrometer_spellings_are_recognized(data_directory, serve_image, unit):
    tifffile.imwrite(
        data_directory / "a.tif",
        make_noise((9, 9)),
        imagej=True,
        resolution=(4, 2),
        metadata={"unit": unit},
    )
    assert serve_image().pixel_sizes == to_approx({"y": 0.5, "x": 0.25})


@pytest.mark.parametrize(
    ("state", "size", "unit", "expected"),
    [
        ("on", "0.65", "um", {"y": 0.65, "x": 0.65}),
        ("on", "0,65", "&#181;m", {"y": 0.65, "x": 0.65}),
        ("off", "1", "um", {}),
    ],
)
def test_metaseries_calibration(data_directory, serve_image, state, size, unit, expected):
    properties = [
        ("state", "bool", state),
        ("x", "float", size),
        ("y", "float", size),
        ("units", "string", unit),
    ]
    elements = "".join(
        f'<prop id="spatial-calibration-{key}" type="{value_type}" value="{value}"/>'
        for key, value_type, value in properties
    )
    description = f"<MetaData><PlaneInfo>{elements}</PlaneInfo></MetaData>"
    tifffile.imwrite(
        data_directory / "a.tif",
        make_noise((9, 9)),
        description=description,
        software="MetaSeries",
        metadata=None,
    )
    assert serve_image().pixel_sizes == to_approx(expected)


@pytest.mark.parametrize(("step", "expected"), [(1, False), (-1, True)])
def test_imagej_ramp_in_the_colormap_tag_is_the_channel_color(
    tmp_path, start_server, step, expected
):
    colormap = np.zeros((3, 256), "u2")
    colormap[1] = np.arange(256)[::step] * 256
    pixels = make_noise((9, 9), "u1")
    tifffile.imwrite(
        tmp_path / "a.tif", pixels, imagej=True, photometric="palette", colormap=colormap
    )
    running = start_server(tmp_path)
    channels = parse_channels(
        running.client.describe(running.get_array_id(), metadata=True).metadata, ""
    )
    assert [(channel.color, channel.inverted) for channel in channels] == [((0, 255, 0), expected)]
