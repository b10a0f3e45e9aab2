"""Decode the encodings that model files share: varints, protobuf fields and bfloat16."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from napari_biotensor.core.grid import Pixels

# Protobuf wire types.
VARINT, LENGTH_DELIMITED = 0, 2
# Value sizes in bytes of the fixed-width wire types.
_FIXED_SIZES = {1: 8, 5: 4}


class ProtobufField(NamedTuple):
    """The location of a field. Its value occupies the bytes from `start` to `stop`."""

    number: int
    wire_type: int
    tag_offset: int
    start: int
    stop: int


def read_varint(stream: IO[bytes]) -> int:
    """Read an unsigned varint of up to 10 bytes at the current position of `stream`."""
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("the file is truncated or corrupt (unterminated varint)")


def iter_fields(stream: IO[bytes], start: int, stop: int) -> Iterator[ProtobufField]:
    """Yield the fields of the message at bytes `start` to `stop`, without loading their values."""
    while start < stop:
        stream.seek(start)
        field_number, wire_type = divmod(read_varint(stream), 8)
        if not field_number or wire_type not in (VARINT, LENGTH_DELIMITED, *_FIXED_SIZES):
            raise ValueError(
                f"the file is corrupt or in another format (invalid protobuf tag at byte {start})"
            )
        if wire_type == LENGTH_DELIMITED:
            size = read_varint(stream)
        else:
            size = _FIXED_SIZES.get(wire_type, 0)
        value_start = stream.tell()
        if wire_type == VARINT:
            read_varint(stream)
        value_stop = stream.tell() + size
        if value_stop > stop:
            raise ValueError(
                "the file is truncated or in another format (a protobuf field ends at byte "
                f"{value_stop}; expected at most {stop})"
            )
        yield ProtobufField(field_number, wire_type, start, value_start, value_stop)
        start = value_stop


def from_bfloat16(bits: Pixels) -> Pixels:
    """Convert bfloat16 bit patterns, which are the upper 16 bits of a float32, to float32."""
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
