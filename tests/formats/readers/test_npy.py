"""Tests for the .npy reader."""

import numpy as np
import pytest

from tests.formats.helpers import assert_array_equal, read_pixels
from tests.support.images import make_noise


class UnpickleDetector:
    """An object that creates the file `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


def test_object_array_is_rejected_without_unpickling(data_directory, get_source_error, tmp_path):
    marker_path = tmp_path / "unpickled"
    np.save(data_directory / "a.npy", np.array([UnpickleDetector(marker_path)], object))
    assert get_source_error() and not marker_path.exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_each_array_of_an_archive_is_a_tensor(tmp_path, save):
    arrays = {"a": make_noise((3, 5, 7)), "b": np.asfortranarray(make_noise((4, 6)), ">i4")}
    save(tmp_path / "a.npz", **arrays)
    for index, array in enumerate(arrays.values()):
        assert_array_equal(read_pixels(tmp_path / "a.npz", index), array)
