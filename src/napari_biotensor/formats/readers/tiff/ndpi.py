"""Merge the segments of an NDPI page into blocks.

A page is one JPEG, whose restart intervals tifffile presents as tiles that are 8 pixels high.
Decoding a block of them as one JPEG is far faster than decoding each.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from tifffile import TiffPage

from napari_biotensor.core.grid import Box, Shape
from napari_biotensor.formats.io import raw
from napari_biotensor.protocol.chunks.codecs import find_jpeg_frame

_BLOCK_SIDE = 256
_UNSUBSAMPLED_FACTORS = 0x11
_FIRST_RESTART_MARKER = 0xD0
_END_OF_IMAGE = b"\xff\xd9"


def choose_block_shape(page: TiffPage) -> Shape | None:
    """Return the shape of a block, or None if merging would change the pixels.

    That is so for subsampled chroma, which the decoder interpolates across segments.
    """
    header = page.jpegheader or b""
    offset = find_jpeg_frame(header) + 4
    component_count = header[offset]
    if set(header[offset + 2 :: 3][:component_count]) != {_UNSUBSAMPLED_FACTORS}:
        return None
    width = page.tilewidth * max(1, _BLOCK_SIDE // page.tilewidth)
    return 1, 1, _BLOCK_SIDE, width, page.shaped[-1]


def read_block(
    file: BinaryIO,
    page: TiffPage,
    offsets: Sequence[int],
    sizes: Sequence[int],
    box: Box,
    block_shape: Shape,
) -> bytes:
    """Return a JPEG of the block that starts with `box`. Both have the axes of `page.shaped`."""
    header, top, left = page.jpegheader or b"", box[2].start, box[3].start
    height, width = min(block_shape[2], page.imagelength - top), block_shape[3]
    column_count = -(-page.imagewidth // page.tilewidth)
    first_column, block_column_count = left // page.tilewidth, width // page.tilewidth
    padding_count = max(0, first_column + block_column_count - column_count)
    stream, segment_sizes = bytearray(header), list[int]()
    for y in range(top, top + height, page.tilelength):
        first = y // page.tilelength * column_count + first_column
        row_sizes = sizes[first : first + block_column_count - padding_count]
        row = raw.read_at(file, offsets[first], sum(row_sizes))
        # A block at the right edge is filled up with copies of its last segment.
        stream += row + row[-row_sizes[-1] :] * padding_count
        segment_sizes += [*row_sizes, *[row_sizes[-1]] * padding_count]
    struct.pack_into(">HH", stream, find_jpeg_frame(header), height, width)
    # Each segment ends with a restart marker, and these must count modulo 8.
    marker_offsets = np.cumsum(segment_sizes) + len(header) - 1
    markers = _FIRST_RESTART_MARKER + np.arange(len(segment_sizes)) % 8
    np.frombuffer(stream, np.uint8)[marker_offsets] = markers
    return bytes(stream[:-2]) + _END_OF_IMAGE
