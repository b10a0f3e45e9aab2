"""The fixed list of block codecs. Each decodes into the caller's buffer, whatever the input."""

import re
import struct
from functools import cache
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from napari_biotensor.core.checksum import compute_checksum
from napari_biotensor.core.grid import Pixels
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

ByteArray = NDArray[np.uint8]

RAW = "raw"
BLOSC = "blosc"
ZSTD = "zstd"
ZLIB = "zlib"
GZIP = "gzip"
JPEG = "jpeg"
JPEG_2000 = "jpeg2000"
JPEG_LS = "jpegls"
LOSSY_CODECS = (JPEG, JPEG_2000)

# The prefix of each codec's functions in imagecodecs, which loads a library at its first use.
_LIBRARY_NAMES = {
    BLOSC: "blosc", ZSTD: "zstd", ZLIB: "deflate", GZIP: "gzip",
    JPEG: "jpeg8", JPEG_2000: "jpeg2k", JPEG_LS: "jpegls",
}  # fmt: skip
# The start-of-frame markers of JPEG and JPEG-LS.
_FRAME_MARKERS = {*range(0xFFC0, 0xFFD0), 0xFFF7} - {0xFFC4, 0xFFC8, 0xFFCC}
# The start of a JPEG 2000 codestream, bare or in its box, up to its SIZ segment.
_CODESTREAM_PATTERN = re.compile(rb"(?:\A|jp2c(?:.{8})?)\xff\x4f\xff\x51", re.DOTALL)


def decode_block(data: ByteArray, encoding: BlockEncoding, out: Pixels) -> int:
    """Decode `data` into the start of the 1-D array `out`, and return the number of values.

    Raise `ValueError` if `data` is damaged, or does not fit in `out`.
    """
    codec = encoding.codec
    if codec not in _LIBRARY_NAMES:
        raise ValueError(f"unknown {codec=!r:.40}")
    decode = getattr(imagecodecs, f"{_LIBRARY_NAMES[codec]}_decode")
    try:
        if codec in (JPEG, JPEG_2000, JPEG_LS):
            image = _get_image_buffer(data, encoding, out)
            decode(data, out=image, **_get_decoder_options(encoding))
            return image.size
        # Blosc would trust the compressed size in its header.
        if codec == BLOSC and struct.unpack_from("<I", data.data, 12)[0] != len(data):
            raise ValueError(f"the blosc header does not match the size {len(data)}")
        decoded = decode(data, out=out.view(np.uint8), **_get_decoder_options(encoding))
        return len(decoded) // out.itemsize
    except (RuntimeError, struct.error) as error:  # The errors of imagecodecs are RuntimeErrors.
        raise ValueError(f"invalid {codec} data: {error}") from error


def is_fast_blosc(data: ByteArray, encoding: BlockEncoding) -> bool:
    """Return whether `data` starts with a blosc block that is compressed with LZ4 or BloscLZ."""
    # The upper three bits of the header's flags identify the compressor.
    return encoding.codec == BLOSC and len(data) > 2 and bool(data[2] >> 5 <= 1)


@cache
def get_decoder_fingerprint(codec: str) -> int:
    """Return a checksum that differs between builds that decode `codec` to different values."""
    if codec not in LOSSY_CODECS:
        return 0
    test_image = (np.arange(32 * 32 * 3) ** 3 % 251).astype(np.uint8).reshape(32, 32, 3)
    if codec == JPEG:
        return compute_checksum(imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(test_image)))
    data = imagecodecs.jpeg2k_encode(test_image, 40, reversible=False)
    return compute_checksum(imagecodecs.jpeg2k_decode(data))


def find_jpeg_frame(data: bytes | memoryview) -> int:
    """Return the offset of the height, width and component count in a JPEG or JPEG-LS stream."""
    offset = 2
    while (segment := struct.unpack_from(">HH", data, offset))[0] not in _FRAME_MARKERS:
        marker, length = segment
        if not 0xFFC0 <= marker < 0xFFFF or 0xFFD0 <= marker <= 0xFFDA:
            raise ValueError(f"unexpected JPEG marker {marker:#x} before the frame header")
        offset += 2 + length
    return offset + 5


def _get_image_buffer(data: ByteArray, encoding: BlockEncoding, out: Pixels) -> Pixels:
    """Return the start of `out` in the shape that the image's header states.

    The header is checked here, because the libraries allocate by it before they look at `out`.
    """
    if encoding.codec == JPEG_2000:
        offsets = [match.end() for match in _CODESTREAM_PATTERN.finditer(data.data)]
        if len(offsets) != 1:
            raise ValueError(f"expected one JPEG 2000 codestream; got {len(offsets)}")
        right, bottom, left, top, component_count = struct.unpack_from(
            ">4x4I16xH", data.data, offsets[0]
        )
        height, width = bottom - top, right - left
    else:
        frame_offset = find_jpeg_frame(data.data)
        height, width, component_count = struct.unpack_from(">HHB", data.data, frame_offset)
    size = height * encoding.row_length
    if width * component_count != encoding.row_length or not 0 < size <= out.size:
        raise ValueError(
            f"an image of shape {(height, width, component_count)} does not fit a block of "
            f"{out.size} values with row_length={encoding.row_length}"
        )
    return out[:size].reshape(height, width, component_count)


def _get_decoder_options(encoding: BlockEncoding) -> dict[str, Any]:
    if encoding.codec == BLOSC:
        return {"numthreads": 1}
    if encoding.codec != JPEG:
        return {}
    color_space, output_color_space = (
        getattr(encoding, name) if encoding.HasField(name) else None
        for name in ("color_space", "output_color_space")
    )
    tables = encoding.jpeg_tables or None
    return {"tables": tables, "colorspace": color_space, "outcolorspace": output_color_space}
