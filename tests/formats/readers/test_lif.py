"""Tests for the LIF reader."""

from xml.etree.ElementTree import SubElement

import numpy as np
import pytest

from tests.formats.factories import vendors
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


def test_series_with_duplicate_names_are_served_and_tiles_are_an_axis(data_directory, serve_images):
    plane, tiles = make_noise((20, 30)), make_noise((4, 9, 7))
    vendors.write_lif(
        data_directory / "a.lif",
        vendors.make_lif_series("S", plane, "yx"),
        vendors.make_lif_series("S", tiles, "myx"),
    )
    first, second = serve_images().values()
    assert_array_equal(np.squeeze(first.pixels), plane)
    assert_array_equal(np.squeeze(second.pixels), tiles)
    assert "tile" in second.labels


def test_stage_position_and_z_direction_are_kept(data_directory, serve_image):
    steps = {"z": -2e-6, "y": 1e-6, "x": 1e-6}
    element, data = vendors.make_lif_series("a", make_noise((3, 5, 9)), "zyx", steps)
    scan = SubElement(element.find("Data/Image"), "Attachment", Name="TileScanInfo", FlipY="1")
    SubElement(scan, "Tile", PosX="0.001", PosY="0.002")
    vendors.write_lif(data_directory / "a.lif", (element, data))
    image = serve_image()
    assert image.offsets == pytest.approx([0, -2002, 996]) and image.transform.matrix[0, 0] == -2
