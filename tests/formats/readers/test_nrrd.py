"""Tests for the NRRD reader."""

import nrrd
import numpy as np
import pytest

from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels
from tests.support.images import make_noise

VOLUME = make_noise((3, 5, 7))


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_each_encoding_is_read_attached_and_detached(data_directory, serve_image, name, encoding):
    volumes.write_nrrd(data_directory / name, VOLUME, (2, 1, 1), encoding=encoding)
    assert_array_equal(serve_image().pixels, VOLUME)


def test_color_axis_and_patient_space_are_read(data_directory, serve_image):
    pixels = make_noise((4, 5, 7, 3), "u1")
    header = {
        "space": "right-anterior-superior",
        "kinds": ["RGB-color", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, np.diag([1, 2, 3])]),
        "space origin": np.array([10.0, 20, 30]),
        "space units": ["mm"] * 3,
    }
    nrrd.write(str(data_directory / "a.nrrd"), pixels, header, index_order="C")
    image = serve_image()
    assert_array_equal(image.pixels, pixels)
    assert np.diag(image.transform.matrix).tolist() == [3000, -2000, -1000, 1]
    assert image.offsets == [30_000, -20_000, -10_000, 0]


@pytest.mark.parametrize("encoding", ["gzip", "bzip2"])
def test_corrected_detached_header_applies_to_cached_data(tmp_path, encoding):
    path = tmp_path / "a.nhdr"
    volumes.write_nrrd(path, VOLUME, (1, 1, 1), encoding=encoding)
    assert_array_equal(read_pixels(path), VOLUME)
    path.write_text(path.read_text().replace("endian: little", "endian: big"))
    assert_array_equal(read_pixels(path), VOLUME.byteswap())
    path.write_text(path.read_text().replace("sizes: 7 5 3", "sizes: 5 7 3"))
    assert_array_equal(read_pixels(path), VOLUME.byteswap().reshape(3, 7, 5))


def write_raw_nrrd(path, fields, prefix=b""):
    header = "NRRD0004\ntype: uint16\ndimension: 2\nsizes: 7 5\nendian: big\nencoding: raw\n"
    header += f"{fields}\n\n"
    path.write_bytes(header.encode() + prefix + VOLUME[0].astype(">u2").tobytes())
    return path


@pytest.mark.parametrize("fields", ["line skip: 2\nbyte skip: 3", "byte skip: -1"])
def test_skipped_lines_and_bytes_are_not_pixels(tmp_path, fields):
    path = write_raw_nrrd(tmp_path / "a.nrrd", fields, b"one\ntwo\nabc")
    assert_array_equal(read_pixels(path), VOLUME[0])


@pytest.mark.parametrize("key", ["centerings", "centers"])
def test_axis_range_depends_on_the_centering(tmp_path, key):
    fields = f'axis mins: 10 20\naxis maxs: 22 30\nunits: "um" "um"\n{key}: node cell'
    dataset = open_dataset(write_raw_nrrd(tmp_path / "a.nrrd", fields))
    transform = dataset.get_transform(dataset.tensors[0])
    assert (np.diag(transform.matrix).tolist(), transform.offset.tolist()) == ([2, 2], [21, 10])
