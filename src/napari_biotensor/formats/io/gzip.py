"""Read a header and the array after it from a file that may be gzip-compressed."""

import gzip
import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import get_cached_frame
from napari_biotensor.formats.io.handle_pool import acquire_handle
from napari_biotensor.formats.level_composition import make_frame_level
from napari_biotensor.formats.model import StoredLevel

# gzip has no random access, so a volume up to this size is decompressed and cached as one frame.
_MAX_VOLUME_BYTES = 128 * 2**20
# The upper bound for the deflate algorithm.
_MAX_COMPRESSION_RATIO = 1032


def read_gzip_header(path: str, size: int) -> bytes:
    """Return up to `size` bytes from the start of the decompressed content."""
    open_file: Callable[[str, str], Any] = gzip.open if _is_gzipped(path) else open
    with open_file(path, "rb") as file:
        return bytes(file.read(size))


def make_gzip_level(
    path: str, offset: int, dtype: np.dtype[Any], shape: Shape, stream_start: int = 0
) -> StoredLevel:
    """Return a level for the C-order array at byte `offset` of the decompressed content.

    That content starts at byte `stream_start` of the file.
    """
    if not _is_gzipped(path, stream_start):
        return raw.make_level(path, stream_start + offset, dtype, shape)
    open_stream = partial(_open_stream, start=stream_start)
    total_bytes = math.prod(shape) * dtype.itemsize
    raw.check_file_size(path, (offset + total_bytes) // _MAX_COMPRESSION_RATIO)
    frame_ndim = 3 if math.prod(shape[-3:]) * dtype.itemsize <= _MAX_VOLUME_BYTES else 2
    stack_shape, frame_shape = shape[:-frame_ndim], shape[-frame_ndim:]
    strides = raw.get_c_strides(shape, dtype.itemsize)
    frame_bytes = math.prod(frame_shape) * dtype.itemsize

    def decompress_frame(start: int) -> Pixels:
        with acquire_handle(open_stream, path) as file:
            data = raw.read_at(file, offset + start, frame_bytes)
            if start + frame_bytes == total_bytes:
                file.read(1)  # gzip verifies the checksum at the end of the stream.
        return np.frombuffer(data, dtype).reshape(frame_shape)

    def read_frame(index: Index, box: Box) -> Pixels:
        start = sum(i * stride for i, stride in zip(index, strides, strict=False))
        # The header may be in another file, which can change while this one does not.
        key = stream_start, offset + start, dtype, frame_shape
        return get_cached_frame(path, key, lambda: decompress_frame(start))[box]

    block_shape = raw.get_block_shape(frame_shape, strides[-frame_ndim:])
    return make_frame_level(stack_shape, frame_shape, dtype, read_frame, block_shape)


class _OffsetFile(io.FileIO):
    """A file that is rewound to byte `start`, and not to 0."""

    start = 0

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return super().seek(self.start + offset)


def _open_stream(path: str, start: int) -> gzip.GzipFile:
    file = _OffsetFile(path)
    file.start = start
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file)
    stream.myfileobj = file  # It is then closed with the stream.
    return stream


def _is_gzipped(path: str, start: int = 0) -> bool:
    # The suffix is unreliable: browsers may decompress a download without renaming it.
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(3) == b"\x1f\x8b\x08"
