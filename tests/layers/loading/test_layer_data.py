"""Opening tensors as Labels layers."""

import numpy as np
import tifffile
from napari.layers import Labels

from tests.support import images


def test_big_endian_labels_have_native_byte_order(viewer, upstream):
    upstream.add_tensor("a", np.ones((9, 9), "u1"), "yx")
    link = upstream.add_tensor("a/@labels/n", np.ones((9, 9), ">u2"), "yx")
    (layer,) = viewer.open(link, plugin="napari-biotensor")
    assert isinstance(layer, Labels) and not layer.editable
    assert np.asarray(layer.data).dtype.isnative and layer.get_value((3, 3)) == 1


def test_tiff_opened_as_labels_has_no_averaged_values(open_path, tmp_path):
    tifffile.imwrite(tmp_path / "mask.tif", images.make_noise((2500, 2500), max_value=2) * 100)
    (layer,) = open_path(tmp_path / "mask.tif", layer_type="labels")
    assert isinstance(layer, Labels) and len(layer.data) > 1
    assert all(set(np.unique(np.asarray(level))) == {0, 100} for level in layer.data)


def test_unnamed_uint8_array_opens_as_rgb_with_levels_of_its_plane(open_path, tmp_path):
    pixels = images.make_noise((1100, 40, 3), "u1")
    np.save(tmp_path / "a.npy", pixels)
    (layer,) = open_path(tmp_path / "a.npy", "?open=as-rgb")
    assert layer.rgb and [level.shape for level in layer.data] == [(1100, 40, 3), (550, 20, 3)]
    np.testing.assert_array_equal(layer.data[0], pixels)
    np.testing.assert_allclose(layer.data[1][0, 0], pixels[:2, :2].mean(axis=(0, 1)), atol=0.5)
