"""Copying a region of a layer into memory."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import images, reference


def test_averaged_level_is_scaled_by_its_factor_and_offset_by_half_a_block(viewer, image, pixels):
    extract = bt.extract(viewer, image, np.s_[1:2, 400:800, 40:], level=2)
    assert type(extract.data) is np.ndarray and extract.units == image.units
    expected = reference.downsample_area(pixels, (1, 4, 4))[1:2, 100:200, 10:]
    np.testing.assert_array_equal(extract.data, expected)
    assert list(extract.scale) == [2, 2, 2]
    assert list(extract.translate) == [6, 100 + (400 + 1.5) * 0.5, 200 + (40 + 1.5) * 0.5]


def test_extract_of_label_set_is_an_editable_copy(viewer, image):
    copy = bt.extract(viewer, viewer.layers["cells"], np.s_[:, :])
    assert copy.editable and list(copy.translate) == list(image.translate)
    copy.paint((0, 5, 5), 77)
    assert copy.data[0, 5, 5] == 77 and viewer.layers["cells"].data[0][0, 5, 5].compute() != 77


def test_region_larger_than_available_memory_is_rejected(viewer, open_path, tmp_path):
    (layer,) = open_path(images.write_sparse_zarr(tmp_path / "big", (10**7, 512, 512), "tyx"))
    with pytest.raises(bt.InvalidRequestError, match="memory"):
        bt.extract(viewer, layer, np.s_[:, :])
