"""Convert TensorFlow data types and shapes, and decode the tensors nested in variants.

A `data_type` parameter is a value of TensorFlow's DataType enum.
"""

import math
import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from napari_biotensor.core.grid import MAX_NDIM, Pixels, Shape
from napari_biotensor.formats.io.protobuf import from_bfloat16, read_varint
from napari_biotensor.formats.readers.tensorflow import bundle_pb2
from napari_biotensor.formats.readers.tensorflow.index import mask_checksum

STRING, BFLOAT16, VARIANT = 7, 14, 21
# A variant is one protobuf message, which cannot be parsed partially.
MAX_VARIANT_BYTES = 256 * 2**20


class _TensorFlowType(NamedTuple):
    dtype_code: str
    # The repeated field of a `Tensor` message that contains values of this type.
    value_field: str


# Keyed by DataType value. Quantized types map to their underlying integer types.
_DATA_TYPES = {
    1: _TensorFlowType("f4", "float_val"),
    2: _TensorFlowType("f8", "double_val"),
    3: _TensorFlowType("i4", "int_val"),
    4: _TensorFlowType("u1", "int_val"),
    5: _TensorFlowType("i2", "int_val"),
    6: _TensorFlowType("i1", "int_val"),
    8: _TensorFlowType("c8", "scomplex_val"),
    9: _TensorFlowType("i8", "int64_val"),
    10: _TensorFlowType("?", "bool_val"),
    11: _TensorFlowType("i1", "int_val"),
    12: _TensorFlowType("u1", "int_val"),
    13: _TensorFlowType("i4", "int_val"),
    BFLOAT16: _TensorFlowType("u2", "half_val"),
    15: _TensorFlowType("i2", "int_val"),
    16: _TensorFlowType("u2", "int_val"),
    17: _TensorFlowType("u2", "int_val"),
    18: _TensorFlowType("c16", "dcomplex_val"),
    19: _TensorFlowType("f2", "half_val"),
    22: _TensorFlowType("u4", "uint32_val"),
    23: _TensorFlowType("u8", "uint64_val"),
}


def get_stored_dtype(data_type: int, byte_order: str = "<") -> np.dtype[Any]:
    """Return the dtype of the stored bytes. bfloat16 is read as uint16."""
    return np.dtype(byte_order + _DATA_TYPES[data_type].dtype_code)


def get_served_dtype(data_type: int) -> np.dtype[Any]:
    """Return the dtype that clients receive. bfloat16 is served as float32."""
    return np.dtype("f4" if data_type == BFLOAT16 else _DATA_TYPES[data_type].dtype_code)


def to_served_array(values: Pixels, data_type: int) -> Pixels:
    """Convert bfloat16 `values` to float32, and return other data types unchanged."""
    return from_bfloat16(values) if data_type == BFLOAT16 else values


def get_tensor_shape(shape: bundle_pb2.Shape) -> Shape:
    return tuple(dim.size for dim in shape.dim)


def get_dim_labels(shape: bundle_pb2.Shape) -> tuple[str, ...]:
    """Return the dimension names, with the axis index appended to empty or duplicate ones."""
    labels: list[str] = []
    for axis, dim in enumerate(shape.dim):
        labels.append(f"{dim.name or 'dim'}{axis}" if dim.name in ("", *labels) else dim.name)
    return tuple(labels)


def get_unsupported_reason(data_type: int, shape: bundle_pb2.Shape) -> str | None:
    """Return the reason that the tensor cannot be served, or None if it is supported."""
    sizes = get_tensor_shape(shape)
    if data_type == STRING:
        return "String tensors are not supported."
    if data_type not in _DATA_TYPES and data_type != VARIANT:
        return f"Data type {data_type} is not supported."
    if shape.unknown_rank:
        return "The number of axes is unknown."
    if -1 in sizes:
        return f"The size of axis {get_dim_labels(shape)[sizes.index(-1)]!r} is unknown."
    if len(sizes) > MAX_NDIM or min(sizes, default=1) < 1:
        return f"The shape is {list(sizes)}; expected at most {MAX_NDIM} positive sizes."
    return None


def parse_variants(data: bytes, count: int, expected_checksum: int) -> list[bundle_pb2.Variant]:
    """Parse the `count` elements of a variant entry, and verify their checksums.

    An element consists of a length, a message, and the running checksum.
    """
    stream = BytesIO(data)
    crc = 0
    variants = []
    for index in range(count):
        size = read_varint(stream)
        message = stream.read(min(size, len(data)))
        stored_checksum = stream.read(4)
        crc = google_crc32c.extend(crc, struct.pack("<Q", len(message)) + message)
        if stored_checksum != struct.pack("<I", mask_checksum(crc)):
            raise ValueError(f"element {index} of a variant entry has a checksum mismatch")
        crc = google_crc32c.extend(crc, stored_checksum)
        variants.append(bundle_pb2.Variant.FromString(message))
    if mask_checksum(crc) != expected_checksum:
        raise ValueError("a variant entry has a checksum mismatch")
    return variants


def iter_variant_tensors(
    name: str, variants: list[bundle_pb2.Variant]
) -> Iterator[tuple[str, bundle_pb2.Variant, bundle_pb2.Tensor | None]]:
    """Yield `(name, variant, None)` per variant, then `(name, variant, tensor)` per tensor in it.

    Nested variants are traversed recursively.
    """
    for variant_index, variant in enumerate(variants):
        variant_name = f"{name}/{variant_index}" if len(variants) > 1 else name
        yield variant_name, variant, None
        for tensor_index, tensor in enumerate(variant.tensors):
            tensor_name = f"{variant_name}/{tensor_index}"
            if tensor.dtype == VARIANT:
                yield from iter_variant_tensors(tensor_name, list(tensor.variant_val))
            else:
                yield tensor_name, variant, tensor


def decode_tensor_values(tensor: bundle_pb2.Tensor) -> Pixels:
    """Return the values of a `Tensor` message as an array of the served dtype."""
    shape = get_tensor_shape(tensor.tensor_shape)
    dtype = get_stored_dtype(tensor.dtype)
    if tensor.tensor_content:
        values = np.frombuffer(tensor.tensor_content, dtype)
        return to_served_array(values, tensor.dtype).reshape(shape)
    value_field = _DATA_TYPES[tensor.dtype].value_field
    # `half_val` contains bit patterns, and complex values are stored as pairs of real numbers.
    field_dtype = "<u2" if value_field == "half_val" else np.empty(0, dtype).real.dtype
    values = np.array(getattr(tensor, value_field), field_dtype).view(dtype)
    if not len(values):
        values = np.zeros(1, dtype)
    element_count = math.prod(shape)
    if len(values) > element_count:
        raise ValueError(
            f"a tensor in a variant has {len(values)} values; expected at most {element_count}"
        )
    values = np.pad(values, (0, element_count - len(values)), "edge")
    return to_served_array(values, tensor.dtype).reshape(shape)
