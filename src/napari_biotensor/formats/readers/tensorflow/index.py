"""Parse the .index file of a TensorFlow bundle, which is a sorted table in LevelDB's format."""

import os
import struct
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import IO

import google_crc32c
import imagecodecs

from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.protobuf import read_varint

_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
# A block is followed by 1 byte for its compression type and a 4-byte checksum of both.
_BLOCK_TRAILER_BYTES = 5
_NO_COMPRESSION, _SNAPPY_COMPRESSION = 0, 1
# Keys are prefix-compressed, so without a limit a small file could expand to huge keys.
MAX_KEY_BYTES = 4096
# Snappy's compression ratio never exceeds about 22.
_MAX_COMPRESSION_RATIO = 32


def read_index_entries(path: str) -> dict[bytes, bytes]:
    """Return all keys and values. Raise `ValueError` or `ReadError` if the table is corrupt."""
    footer_offset = os.path.getsize(path) - _FOOTER_BYTES
    with open(path, "rb") as file:
        footer = raw.read_at(file, footer_offset, _FOOTER_BYTES) if footer_offset >= 0 else b""
        if not footer.endswith(_MAGIC):
            raise ValueError("the file is truncated, or is not a TensorFlow checkpoint index")
        footer_stream = BytesIO(footer)
        _read_block_handle(footer_stream)  # The block that lists filters, which bundles do not use.
        index_block = _read_block(file, _read_block_handle(footer_stream), footer_offset)
        entries: dict[bytes, bytes] = {}
        previous_stop = 0
        for _, handle in _iter_block_entries(index_block):
            byte_range = _read_block_handle(BytesIO(handle))
            if byte_range.start < previous_stop:
                raise ValueError(f"the block at byte {byte_range.start} overlaps the previous one")
            entries.update(_iter_block_entries(_read_block(file, byte_range, footer_offset)))
            previous_stop = byte_range.stop
    return entries


def mask_checksum(crc: int) -> int:
    """Return `crc` in its stored form. Masking keeps a CRC effective on data that contains CRCs."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def encode_slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """Return the index key of one slice of the variable `name`.

    `extents` has one `(start, length)` per axis, where `(0, -1)` selects the entire axis.
    """
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    escaped_name = b"".join(escapes.get(byte, bytes([byte])) for byte in name)
    encoded_ndim = bytes([1, len(extents)]) if extents else b"\x00"
    encoded_extents = b"".join(_encode_ordered_int(value) for extent in extents for value in extent)
    return b"\x00" + escaped_name + b"\x00\x01" + encoded_ndim + encoded_extents


def _encode_ordered_int(value: int) -> bytes:
    """Encode a signed integer so that bytes sort numerically. The leading bits give the length."""
    size = (~value if value < 0 else value).bit_length() // 7 + 1
    length_bits = ((1 << size) - 1) << 7 * size
    return ((value % (1 << 8 * size)) ^ length_bits).to_bytes(size, "big")


def _read_block_handle(stream: IO[bytes]) -> range:
    """Read an offset and a size, and return them as a byte range."""
    start = read_varint(stream)
    return range(start, start + read_varint(stream))


def _read_block(file: IO[bytes], byte_range: range, footer_offset: int) -> bytes:
    """Read, verify and decompress the block at `byte_range`."""
    subject = f"the block at byte {byte_range.start}"
    if byte_range.stop + _BLOCK_TRAILER_BYTES > footer_offset:
        raise ValueError(f"{subject} extends past the end of the table at byte {footer_offset}")
    data = raw.read_at(file, byte_range.start, len(byte_range) + _BLOCK_TRAILER_BYTES)
    if mask_checksum(google_crc32c.value(data[:-4])) != int.from_bytes(data[-4:], "little"):
        raise ValueError(f"{subject} has a checksum mismatch")
    content, compression = data[:-_BLOCK_TRAILER_BYTES], data[-_BLOCK_TRAILER_BYTES]
    if compression == _NO_COMPRESSION:
        return content
    if compression != _SNAPPY_COMPRESSION:
        raise ValueError(f"{subject} has compression type {compression}; expected 0 or 1")
    decompressed_size = read_varint(BytesIO(content))
    if decompressed_size > _MAX_COMPRESSION_RATIO * len(content):
        raise ValueError(f"{subject} has an invalid decompressed size of {decompressed_size} bytes")
    try:
        return bytes(imagecodecs.snappy_decode(content))
    except imagecodecs.SnappyError as error:
        raise ValueError(f"{subject} has corrupt Snappy data") from error


def _iter_block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with the offsets of its restart points and their count, 4 bytes each.
    restart_count = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restart_count + 1)
    if end < 0:
        raise ValueError(f"a block of {len(block)} bytes declares {restart_count} restart points")
    stream = BytesIO(block)
    key = b""
    while stream.tell() < end:
        prefix_size = read_varint(stream)
        suffix_size = read_varint(stream)
        value_size = read_varint(stream)
        if prefix_size > len(key) or stream.tell() + suffix_size + value_size > end:
            raise ValueError("a block has an entry with an invalid key size or value size")
        key_size = prefix_size + suffix_size
        if key_size > MAX_KEY_BYTES:
            raise ValueError(f"a key has {key_size} bytes; expected at most {MAX_KEY_BYTES}")
        key = key[:prefix_size] + stream.read(suffix_size)
        yield key, stream.read(value_size)
