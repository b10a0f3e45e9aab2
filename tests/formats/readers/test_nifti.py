"""Tests for the NIfTI reader."""

import gzip

import nibabel
import numpy as np

from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels
from tests.support.images import make_noise


def test_values_are_rescaled_and_unknown_unit_gives_no_calibration(data_directory, serve_image):
    volume = make_noise((4, 9, 7))
    volumes.write_nifti(data_directory / "a.nii", volume, (2, 1, 1), "unknown", rescale=(0.5, 3))
    np.testing.assert_array_equal(serve_image().pixels, volume * 0.5 + 3)
    assert serve_image().pixel_sizes == {}


def test_corrected_header_of_a_pair_applies_to_cached_data(tmp_path):
    volume, path = make_noise((4, 9, 7), max_value=65535), tmp_path / "a.hdr.gz"
    volumes.write_nifti(path, volume, image_class=nibabel.Nifti1Pair)
    assert_array_equal(read_pixels(path), volume)
    header = nibabel.load(path).header
    header.set_data_dtype("i2")
    path.write_bytes(gzip.compress(header.binaryblock))
    assert_array_equal(read_pixels(path), volume.view("i2"))


def test_qform_positions_a_volume_without_an_sform(tmp_path):
    image = nibabel.Nifti1Image(make_noise((7, 9, 4)), None)
    image.set_qform([[-1, 0, 0, 10], [0, 2, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]], code=1)
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii")
    dataset = open_dataset(tmp_path / "a.nii")
    transform = dataset.get_transform(dataset.tensors[0])
    assert np.diag(transform.matrix).tolist() == [3, -2, 1]
    assert transform.offset.tolist() == [30, -20, -10]


def test_rgb_records_are_samples(tmp_path):
    pixels = make_noise((4, 9, 7, 3), "u1")
    records = pixels.view([(name, "u1") for name in "RGB"])[..., 0]
    assert_array_equal(read_pixels(volumes.write_nifti(tmp_path / "a.nii", records)), pixels)
