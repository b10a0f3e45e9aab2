"""An encoded chunk: a header, and a payload of blocks in one of the codecs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from napari_biotensor.core import grid
from napari_biotensor.core.checksum import compute_checksum
from napari_biotensor.core.dtypes import parse_dtype, to_native_dtype
from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.chunks.codecs import ByteArray
from napari_biotensor.protocol.wire_pb2 import BlockEncoding, ChunkHeader
from napari_biotensor.system.allocator import allocate_array

PAYLOAD_SCHEMA = pa.schema([("payload", pa.uint8())])
# The limit on a decoded block that is larger than its chunk.
MAX_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class EncodedChunk:
    """The pixels of one chunk, as they are transferred and cached on disk."""

    header: ChunkHeader
    # Bytes, except that the sender of a raw chunk may leave its pixels in their strided array.
    payload: Pixels

    @property
    def is_raw(self) -> bool:
        return self.header.encoding.codec == codecs.RAW

    @property
    def is_fast_to_decode(self) -> bool:
        """Whether decoding takes less time than handing the chunk to another thread."""
        return self.is_raw or codecs.is_fast_blosc(self.payload, self.header.encoding)

    def decode_pixels(self, shape: Shape, dtype: np.dtype[Any]) -> Pixels:
        """Return pixels of `shape` and the native `dtype`. Raise `ValueError` for anything else."""
        header, encoding = self.header, self.header.encoding
        encoded_dtype = parse_dtype(encoding.dtype)
        if to_native_dtype(encoded_dtype) != dtype:
            raise ValueError(f"expected dtype={dtype}; got {encoded_dtype}")
        self._check_layout(shape, dtype)
        if self.is_raw:
            return (
                np.frombuffer(np.ravel(self.payload), encoded_dtype)
                .reshape(shape)
                .astype(dtype, copy=False)
            )
        if header.HasField("checksum") and compute_checksum(self.payload) != header.checksum:
            raise ValueError("the payload does not match its checksum")
        if encoding.decoder_fingerprint != codecs.get_decoder_fingerprint(encoding.codec):
            raise ValueError(f"the sender's {encoding.codec} decoder gives different values")
        if tuple(header.block_shape) == shape:
            return self._decode_block(self.payload, shape, encoded_dtype).astype(dtype, copy=False)
        pixels = allocate_array(math.prod(shape), dtype).reshape(shape)
        block_boxes = grid.iter_tiles(grid.make_full_box(shape), header.block_shape)
        offset = 0
        for (_, box), size in zip(block_boxes, header.block_sizes, strict=True):
            data = self.payload[offset : offset + size]
            pixels[box] = self._decode_block(data, grid.get_box_shape(box), encoded_dtype)
            offset += size
        return pixels

    def _check_layout(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        block_shape, block_sizes = tuple(self.header.block_shape), self.header.block_sizes
        block_bytes = math.prod(block_shape) * dtype.itemsize
        if (
            len(block_shape) != len(shape)
            or min(block_shape, default=1) < 1
            or (block_shape != shape and block_bytes > MAX_BLOCK_BYTES)
            or len(block_sizes) != math.prod(grid.ceil_div(shape, block_shape))
            or sum(block_sizes) != self.payload.nbytes
        ):
            raise ValueError(
                f"{len(block_sizes)} blocks of shape {block_shape} are not a chunk of {shape=}"
            )

    def _decode_block(self, data: ByteArray, used_shape: Shape, dtype: np.dtype[Any]) -> Pixels:
        """Return the part of a block that is inside the chunk, which has `used_shape`."""
        encoding, block_shape = self.header.encoding, tuple(self.header.block_shape)
        if not len(data):
            return np.full(used_shape, np.frombuffer(encoding.fill_value, dtype).reshape(()), dtype)
        values = allocate_array(math.prod(block_shape), dtype)
        value_count = codecs.decode_block(data, encoding, values)
        # The last strip of a TIFF page ends with the page.
        if value_count < values.size:
            last_used = np.ravel_multi_index([size - 1 for size in used_shape], block_shape)
            if value_count <= last_used:
                raise ValueError(f"a block of shape {block_shape} has only {value_count} values")
        return np.asarray(values.reshape(block_shape)[grid.make_full_box(used_shape)])


def to_raw_chunk(pixels: Pixels) -> EncodedChunk:
    """Return the uncompressed chunk of `pixels`, without copying them."""
    encoding = BlockEncoding(codec=codecs.RAW, dtype=pixels.dtype.str)
    header = ChunkHeader(encoding=encoding, block_shape=pixels.shape, block_sizes=[pixels.nbytes])
    return EncodedChunk(header, pixels)


def join_blocks(
    encoding: BlockEncoding,
    block_shape: Shape,
    blocks: Sequence[bytes | bytearray],
    *,
    is_stored: bool = False,
) -> EncodedChunk:
    """Return the chunk that consists of `blocks`. An empty block consists of the fill value."""
    payload = np.frombuffer(b"".join(blocks), np.uint8)
    header = ChunkHeader(
        encoding=encoding,
        block_shape=block_shape,
        block_sizes=map(len, blocks),
        is_stored=is_stored,
    )
    header.encoding.decoder_fingerprint = codecs.get_decoder_fingerprint(encoding.codec)
    return EncodedChunk(header, payload)


def to_payload_batch(chunks: Sequence[EncodedChunk]) -> pa.RecordBatch:
    """Return the payloads of `chunks` as a batch to send, and add checksums to their headers."""
    payloads = [np.ravel(chunk.payload).view(np.uint8) for chunk in chunks]
    for chunk in chunks:
        if not chunk.is_raw:
            chunk.header.checksum = compute_checksum(chunk.payload)
    payload = payloads[0] if len(payloads) == 1 else b"".join(part.data for part in payloads)
    column = pa.Array.from_buffers(pa.uint8(), len(payload), [None, pa.py_buffer(payload)])
    return pa.RecordBatch.from_arrays([column], schema=PAYLOAD_SCHEMA)


def from_payload_batch(batch: pa.RecordBatch | None) -> ByteArray:
    """Return a view of the payload. Raise `ValueError` if `batch` has another schema."""
    if batch is None or batch.schema != PAYLOAD_SCHEMA:
        raise ValueError("the batch is not one uint8 column")
    column = batch.column(0)
    return np.frombuffer(column.buffers()[1] or b"", np.uint8, len(column), column.offset)
