"""Tests for the TensorFlow bundle reader."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import models
from tests.formats.helpers import assert_array_equal

CHECKPOINT_DIRECTORY = Path(__file__).parents[2] / "checkpoints"
WEIGHTS = np.arange(12, dtype="f4").reshape(3, 4)


def copy_checkpoint(name, output_directory):
    for file in CHECKPOINT_DIRECTORY.glob(f"{name}.*"):
        if file.suffix != ".npz":  # The expected values.
            shutil.copy(file, output_directory)


@pytest.mark.parametrize("name", ["sharded", "sliced", "variant"])
def test_checkpoint_matches_values_restored_by_tensorflow(data_directory, serve_images, name):
    copy_checkpoint(name, data_directory)
    images = serve_images()
    with np.load(CHECKPOINT_DIRECTORY / f"{name}.npz") as expected:
        assert images.keys() == set(expected)
        for field, image in images.items():
            assert_array_equal(image.pixels, expected[field])
    if name == "variant":
        assert image.metadata["type_name"] == "tensorflow::TensorList"
    if name == "sharded":
        assert "note" in image.metadata["not_served"]


def test_big_endian_named_dims_are_served_and_unknown_dims_are_skipped(data_directory, serve_image):
    dims = {"named": [(3, "filters"), (4, "taps")], "dynamic": [(-1, ""), (4, "")]}
    arrays = dict.fromkeys(dims, WEIGHTS.astype(">f4"))
    models.write_bundle(data_directory / "c.index", arrays, dims, endianness=1)
    image = serve_image()
    assert_array_equal(image.pixels, WEIGHTS)
    assert image.labels == "filters taps"
    assert "unknown" in image.metadata["not_served"]["dynamic"]


def test_errors_name_unsupported_version_and_missing_shard(data_directory, get_source_error):
    models.write_bundle(data_directory / "new.index", {"w": WEIGHTS}, version={"min_consumer": 2})
    copy_checkpoint("sharded", data_directory)
    (data_directory / "sharded.data-00001-of-00003").unlink()
    assert "version 2" in get_source_error("new")
    assert "sharded.data-00001-of-00003 is missing" in get_source_error("sharded")


def test_modified_shard_raises_checksum_error(data_directory, serve_image):
    models.write_bundle(data_directory / "c.index", {"w": WEIGHTS})
    (data_directory / "c.data-00000-of-00001").write_bytes((WEIGHTS + 1).tobytes())
    with pytest.raises(bt.ReadError, match="checksum"):
        np.asarray(serve_image().array)
