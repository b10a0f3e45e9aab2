"""Lossless compression of a chunk, with the codec that is fastest on a given connection."""

import math
from enum import IntEnum
from typing import Any

import imagecodecs
import numpy as np

from napari_biotensor.core.grid import Pixels
from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.chunks.encoded import EncodedChunk, join_blocks, to_raw_chunk
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

# From this compression ratio, a slower codec would save too few bytes to matter.
SUFFICIENT_RATIO = 8
_BLOSC_BLOCK_BYTES = 2**18
# Smaller images gain nothing from prediction, and JPEG-LS stores each size in 16 bits.
_JPEG_LS_SIDES = range(16, 2**16)


class CompressionLevel(IntEnum):
    """The codecs by increasing ratio and CPU time."""

    NONE = 0
    LZ4 = 1
    ZSTD = 2
    # JPEG-LS, or zstd where that is smaller or JPEG-LS does not apply.
    PREDICTIVE = 3


# The bytes per second below which a level is used: about what one core produces with it.
_MAX_THROUGHPUTS = {
    CompressionLevel.PREDICTIVE: 15e6,
    CompressionLevel.ZSTD: 60e6,
    CompressionLevel.LZ4: 250e6,
}


def choose_compression_level(throughput: float) -> CompressionLevel:
    """Return the level that delivers pixels soonest at `throughput` bytes per second."""
    levels = (level for level, limit in _MAX_THROUGHPUTS.items() if throughput < limit)
    return next(levels, CompressionLevel.NONE)


def compress_pixels(pixels: Pixels, level: CompressionLevel) -> EncodedChunk:
    """Encode `pixels`, which are in native byte order. The result is never larger than they are."""
    if level == CompressionLevel.NONE:
        return to_raw_chunk(pixels)
    dtype = pixels.dtype.str
    pixels = np.ravel(pixels).reshape(pixels.shape)
    # The library shuffles by the item size of its input, and ignores its `typesize` argument.
    values: Any = np.ravel(pixels).view(f"u{min(pixels.itemsize, 8)}")
    data = imagecodecs.blosc_encode(
        values,
        1 if level > CompressionLevel.LZ4 else 5,
        compressor="zstd" if level > CompressionLevel.LZ4 else "lz4",
        shuffle="shuffle",
        blocksize=_BLOSC_BLOCK_BYTES,
        numthreads=1,
    )
    encoding = BlockEncoding(codec=codecs.BLOSC, dtype=dtype)
    candidates = [to_raw_chunk(pixels), join_blocks(encoding, pixels.shape, [data])]
    is_sufficient = SUFFICIENT_RATIO * len(data) <= pixels.nbytes
    if level == CompressionLevel.PREDICTIVE and not is_sufficient:
        image = _view_as_image(pixels)
        if image is not None:
            # The library's default buffer is too small for noise.
            data = imagecodecs.jpegls_encode(image, out=2 * pixels.nbytes + 1024)
            encoding = BlockEncoding(codec=codecs.JPEG_LS, dtype=dtype, row_length=image[0].size)
            candidates.append(join_blocks(encoding, pixels.shape, [data]))
    return min(candidates, key=lambda chunk: chunk.payload.nbytes)


def _view_as_image(pixels: Pixels) -> Pixels | None:
    """Return the planes of `pixels` as one image for JPEG-LS, or None if it cannot encode them."""
    shape = [size for size in pixels.shape if size > 1]
    sample_count = shape.pop() if shape[-1:] in ([3], [4]) else 1
    if pixels.dtype.kind not in "iu" or pixels.itemsize > 2 or len(shape) < 2:
        return None
    height, width = math.prod(shape[:-1]), shape[-1]
    if height not in _JPEG_LS_SIDES or width not in _JPEG_LS_SIDES:
        return None
    return pixels.view(f"u{pixels.itemsize}").reshape(height, width, sample_count)
