"""Boxes of uncompressed arrays."""

import os

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.helpers import open_dataset
from tests.support.images import make_noise


@pytest.mark.parametrize("order", ["C", "F"])
def test_box_with_large_gaps_is_read_in_several_runs(tmp_path, order):
    pixels = np.array(make_noise((40, 50, 300)), ">f8", order=order)
    np.save(tmp_path / "a.npy", pixels)
    level = open_dataset(tmp_path / "a.npy").tensors[0].levels[0]
    for box in np.s_[3:7, 10:14, 5:290], np.s_[1:39, 48:50, 299:300], np.s_[0:40, 3:3, 0:9]:
        np.testing.assert_array_equal(level.read_box(box), pixels[box])


def test_file_that_is_truncated_after_opening_is_an_error(tmp_path):
    np.save(tmp_path / "a.npy", make_noise((40, 50)))
    level = open_dataset(tmp_path / "a.npy").tensors[0].levels[0]
    os.truncate(tmp_path / "a.npy", 1000)
    with pytest.raises(bt.ReadError, match="truncated"):
        level.read_box(np.s_[0:40, 0:50])
