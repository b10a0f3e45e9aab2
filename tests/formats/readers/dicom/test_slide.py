"""Tests for DICOM whole slides."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels
from tests.support.images import make_noise


@pytest.mark.parametrize("is_jpeg", [False, True])
def test_missing_part_of_a_concatenation_is_not_background(tmp_path, is_jpeg):
    pixels = make_noise((32, 32, 3), "u1")

    def write_part(index):
        return volumes.write_dicom_slide_level(
            tmp_path / f"{index}.dcm",
            pixels[16 * index : 16 * (index + 1)],
            16,
            0.001,
            is_jpeg=is_jpeg,
            TotalPixelMatrixRows=32,
            ConcatenationFrameOffsetNumber=2 * index,
        )

    path = write_part(0)
    level = open_dataset(path).tensors[0].levels[0]
    top = level.read_box(np.s_[0:16, 0:32, 0:3])
    with pytest.raises(bt.ReadError, match="missing"):
        level.read_box(np.s_[16:32, 0:32, 0:3])
    write_part(1)
    assert_array_equal(read_pixels(path)[:16], top)
    assert is_jpeg or np.array_equal(read_pixels(path), pixels)
