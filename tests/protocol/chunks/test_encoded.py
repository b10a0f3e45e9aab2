"""Every compression level is lossless, and damaged or oversized chunks are rejected."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.chunks.compression import CompressionLevel, compress_pixels
from napari_biotensor.protocol.chunks.encoded import (
    EncodedChunk,
    from_payload_batch,
    join_blocks,
    to_payload_batch,
)
from napari_biotensor.protocol.wire_pb2 import BlockEncoding
from tests.support import images

PIXELS = images.make_texture((32, 32), "u1")
ENCODERS = {
    codecs.BLOSC: imagecodecs.blosc_encode,
    codecs.ZSTD: imagecodecs.zstd_encode,
    codecs.ZLIB: imagecodecs.zlib_encode,
    codecs.GZIP: imagecodecs.gzip_encode,
    codecs.JPEG: imagecodecs.jpeg8_encode,
    codecs.JPEG_2000: imagecodecs.jpeg2k_encode,
    codecs.JPEG_LS: imagecodecs.jpegls_encode,
}


def make_chunk(codec, data, block_shape=PIXELS.shape):
    return join_blocks(BlockEncoding(codec=codec, dtype="|u1", row_length=32), block_shape, [data])


def transmit_chunk(chunk):
    return EncodedChunk(chunk.header, from_payload_batch(to_payload_batch([chunk])))


@settings(max_examples=200)
@given(
    st.sampled_from(CompressionLevel),
    st.sampled_from(["?", "u1", "i1", "u2", "i2", "u4", "i8", "f2", "f4", "f8", "c8"]),
    st.lists(st.sampled_from([1, 2, 3, 4, 16, 17, 45]), min_size=1, max_size=4),
    st.sampled_from(["texture", "bits", "constant", "strided"]),
)
def test_compression_preserves_every_bit(level, dtype, shape, content):
    pixels = images.make_texture(shape, dtype)
    if content == "bits" and dtype != "?":  # Includes negative values and NaN payloads.
        pixels = images.make_noise(pixels.nbytes, "u1").view(dtype).reshape(shape)
    elif content == "constant":
        pixels[...] = 1
    elif content == "strided":
        pixels = pixels.T[::2]
    chunk = transmit_chunk(compress_pixels(pixels, level))
    assert chunk.payload.nbytes <= pixels.nbytes
    assert chunk.decode_pixels(pixels.shape, pixels.dtype).tobytes() == pixels.tobytes()


@pytest.mark.parametrize("codec", ENCODERS)
def test_block_of_the_wrong_size_is_rejected(codec):
    chunk = make_chunk(codec, ENCODERS[codec](PIXELS))
    np.testing.assert_allclose(chunk.decode_pixels(PIXELS.shape, PIXELS.dtype), PIXELS, atol=9)
    for shape in ((4096, 32), (32, 4096), (8, 32)):
        chunk = make_chunk(codec, ENCODERS[codec](np.zeros(shape, "u1")))
        with pytest.raises(ValueError, match=r"block|invalid"):
            chunk.decode_pixels(PIXELS.shape, PIXELS.dtype)


@pytest.mark.parametrize("codec", ENCODERS)
def test_byte_that_changes_in_transit_is_detected(codec):
    chunk = transmit_chunk(make_chunk(codec, ENCODERS[codec](PIXELS)))
    payload = chunk.payload.copy()
    payload[-5] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        EncodedChunk(chunk.header, payload).decode_pixels(PIXELS.shape, PIXELS.dtype)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (make_chunk("pickle", b"data"), "unknown codec"),
        (make_chunk(codecs.ZSTD, b"data"), "invalid zstd"),
        (make_chunk(codecs.BLOSC, b"data"), "invalid blosc"),
        (make_chunk(codecs.JPEG, b"data"), "invalid jpeg"),
        (make_chunk(codecs.ZSTD, b"data", (2**20, 2**20)), "are not a chunk"),
        (make_chunk(codecs.ZSTD, b"data", (0, 32)), "are not a chunk"),
        (make_chunk(codecs.ZSTD, b"data", (16, 16)), "are not a chunk"),
        (compress_pixels(PIXELS.astype("i1"), CompressionLevel.LZ4), "expected dtype"),
    ],
)
def test_invalid_chunk_is_rejected(chunk, message):
    with pytest.raises(ValueError, match=message):
        chunk.decode_pixels(PIXELS.shape, PIXELS.dtype)


@pytest.mark.parametrize("level", list(CompressionLevel)[1:])
def test_unused_high_bytes_are_compressed_at_every_level(level):
    pixels = images.make_noise((256, 256), "u2", max_value=256)
    assert compress_pixels(pixels, level).payload.nbytes < 0.6 * pixels.nbytes
