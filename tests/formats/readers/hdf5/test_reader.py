"""Tests for the HDF5 reader."""

import json

from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal
from tests.support.images import make_noise


def test_axistags_determine_labels_and_axis_order(data_directory, serve_image):
    volume = make_noise((4, 9, 7))
    tags = {"axes": [{"key": key} for key in "xyc"]}
    volumes.write_hdf5(data_directory / "a.h5", volume, {"axistags": json.dumps(tags)})
    assert serve_image().labels == "c y x"
    assert_array_equal(serve_image().pixels, volume.T)
