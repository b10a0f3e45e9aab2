"""Compressed DICOM pixel data."""

from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal, read_pixels
from tests.support.images import make_noise


def write_compressed(path, pixels, frames, syntax, photometric="MONOCHROME2", **attributes):
    dataset = volumes.make_dicom_image(pixels, photometric, **attributes)
    dataset.PixelData = pydicom.encaps.encapsulate(frames, fragments_per_frame=2, has_bot=False)
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    return volumes.write_dicom(path, dataset)


@pytest.mark.parametrize(
    ("syntax", "encode", "bit_mask"),
    [
        (
            uid.JPEGLosslessSV1,
            partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
            0xFFF,
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0xFFFF),
    ],
)
def test_signed_12_bit_frames_keep_their_sign(tmp_path, syntax, encode, bit_mask):
    pixels = make_noise((2, 9, 8), max_value=4095).astype("i2") - 2048
    frames = [bytes(encode(frame.view("u2") & bit_mask)) for frame in pixels]
    path = write_compressed(tmp_path / "a.dcm", pixels, frames, syntax, BitsStored=12, HighBit=11)
    assert_array_equal(read_pixels(path), pixels)


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
def test_ycbcr_jpeg_is_converted_to_rgb_once(tmp_path, syntax):
    pixels = np.full((16, 16, 3), (200, 40, 90), "u1")
    frames = [bytes(imagecodecs.jpeg8_encode(pixels, level=100))]
    path = write_compressed(tmp_path / "a.dcm", pixels, frames, syntax, "YBR_FULL")
    np.testing.assert_allclose(read_pixels(path).astype(int), pixels, atol=2)


def test_deflated_frames_are_read(tmp_path):
    pixels = make_noise((3, 9, 8))
    dataset = volumes.make_dicom_image(pixels)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert_array_equal(read_pixels(volumes.write_dicom(tmp_path / "a.dcm", dataset)), pixels)
