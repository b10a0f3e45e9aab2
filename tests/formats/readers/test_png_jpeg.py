"""Tests for the PNG and JPEG reader."""

import struct
import zlib

import numpy as np
import pytest

from tests.formats.helpers import assert_array_equal, read_pixels


def encode_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


@pytest.mark.parametrize("bit_depth", [2, 4, 8])
def test_gray_png_keeps_its_stored_values(tmp_path, bit_depth):
    pixels = (np.arange(256) % 2**bit_depth).astype("u1").reshape(16, 16)
    bits = np.unpackbits(pixels[..., None], axis=-1)[..., -bit_depth:]
    rows = np.pad(np.packbits(bits.reshape(16, -1), axis=1), [(0, 0), (1, 0)])
    chunks = {
        b"IHDR": struct.pack(">IIB4x", 16, 16, bit_depth),
        b"IDAT": zlib.compress(rows.tobytes()),
        b"IEND": b"",
    }
    content = b"".join(map(encode_png_chunk, chunks, chunks.values()))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    assert_array_equal(read_pixels(tmp_path / "a.png"), pixels)
