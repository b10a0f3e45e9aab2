"""Locate the values of an ONNX TensorProto, and read ranges of them."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from napari_biotensor.core.grid import MAX_NDIM, Pixels
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import get_cached_frame
from napari_biotensor.formats.io.protobuf import ProtobufField, iter_fields
from napari_biotensor.formats.model import PathCheck

_HEADER_FIELDS = (
    TensorProto.DIMS_FIELD_NUMBER,
    TensorProto.DATA_TYPE_FIELD_NUMBER,
    TensorProto.SEGMENT_FIELD_NUMBER,
    TensorProto.NAME_FIELD_NUMBER,
    TensorProto.EXTERNAL_DATA_FIELD_NUMBER,
    TensorProto.DATA_LOCATION_FIELD_NUMBER,
)
# These fields contain contiguous little-endian values.
_FIXED_WIDTH_FIELDS = (
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
)
_VARINT_FIELDS = (
    TensorProto.INT32_DATA_FIELD_NUMBER,
    TensorProto.INT64_DATA_FIELD_NUMBER,
    TensorProto.UINT64_DATA_FIELD_NUMBER,
)
# Name prefixes of the data types that use fewer than 8 bits per value.
_PACKED_TYPE_PREFIXES = ("INT4", "UINT4", "INT2", "UINT2", "FLOAT4", "FLOAT6")


@dataclass(frozen=True)
class TensorSegment:
    """One TensorProto message: either a complete tensor or a segment of one."""

    path: str
    # The byte range of the message in `path`.
    message_range: range
    # The message without its values.
    header: TensorProto
    data_path: str
    # The byte range of the values in `data_path`, or None if the message must be parsed for them.
    data_range: range | None

    @property
    def element_range(self) -> range:
        """The indices of this segment's elements in the flattened tensor."""
        if self.header.HasField("segment"):
            return range(self.header.segment.begin, self.header.segment.end)
        return range(math.prod(self.header.dims))


def parse_segment(file: IO[bytes], start: int, stop: int, check_paths: PathCheck) -> TensorSegment:
    """Parse the TensorProto at bytes `start` to `stop` of `file`, without loading its values."""
    header = TensorProto()
    data_fields: list[ProtobufField] = []
    for field in iter_fields(file, start, stop):
        if field.number in _HEADER_FIELDS:
            field_bytes = raw.read_at(file, field.tag_offset, field.stop - field.tag_offset)
            try:
                header.MergeFromString(field_bytes)
            except DecodeError as error:
                raise ValueError(
                    "the file is corrupt or in another format "
                    f"(invalid TensorProto field at byte {field.tag_offset})"
                ) from error
        elif field.number in _FIXED_WIDTH_FIELDS + _VARINT_FIELDS and len(data_fields) < 2:
            data_fields.append(field)
    data_path = file.name
    data_range = None
    if header.data_location == TensorProto.EXTERNAL:
        data_path, data_range = _locate_external_data(file.name, header, check_paths)
    elif not data_fields:
        data_range = range(0)
    elif len(data_fields) == 1 and data_fields[0].number in _FIXED_WIDTH_FIELDS:
        data_range = range(data_fields[0].start, data_fields[0].stop)
    return TensorSegment(file.name, range(start, stop), header, data_path, data_range)


def _locate_external_data(
    path: str, header: TensorProto, check_paths: PathCheck
) -> tuple[str, range]:
    entries = {entry.key: entry.value for entry in header.external_data}
    data_path = os.path.join(os.path.dirname(path), entries.get("location", ""))
    check_paths([data_path])
    if not os.path.isfile(data_path):
        raise ReadError(
            f"The data file {entries.get('location')} of the tensor {header.name!r} is missing."
        )
    offset = int(entries.get("offset", 0))
    stop = offset + int(entries["length"]) if "length" in entries else os.path.getsize(data_path)
    raw.check_file_size(data_path, stop)
    return os.path.normpath(data_path), range(offset, stop)


def get_unsupported_reason(header: TensorProto) -> str | None:
    """Return the reason that the tensor cannot be served, or None if it is supported."""
    if header.data_type == TensorProto.STRING:
        return "String tensors are not supported."
    if header.data_type not in helper.get_all_tensor_dtypes():
        return f"Data type {header.data_type} is unknown."
    if len(header.dims) > MAX_NDIM or min(header.dims, default=1) < 1:
        return f"The shape is {list(header.dims)}; expected at most {MAX_NDIM} positive sizes."
    return None


def get_served_dtype(header: TensorProto) -> np.dtype[Any]:
    """Return the stored dtype, or the nearest one that NumPy and the protocol support."""
    stored_dtype = helper.tensor_dtype_to_np_dtype(header.data_type)
    if issubclass(stored_dtype.type, np.number | np.bool_):
        return stored_dtype
    type_name = TensorProto.DataType.Name(header.data_type)
    if type_name.startswith("UINT"):
        return np.dtype("u1")
    if type_name.startswith("INT"):
        return np.dtype("i1")
    return np.dtype("f4")


def make_segment_reader(segment: TensorSegment) -> Callable[[int, int], Pixels]:
    """Return a function that reads the elements from `start` to `stop`, relative to `segment`."""
    header, data_range = segment.header, segment.data_range
    element_count = len(segment.element_range)
    stored_dtype = helper.tensor_dtype_to_np_dtype(header.data_type)
    is_packed = TensorProto.DataType.Name(header.data_type).startswith(_PACKED_TYPE_PREFIXES)
    if data_range is not None and not is_packed:
        itemsize = stored_dtype.itemsize
        expected_bytes, actual_bytes = element_count * itemsize, len(data_range)
        # Without a `length` entry, the range of external data includes other tensors' data.
        is_external = segment.data_path != segment.path
        if actual_bytes < expected_bytes or (actual_bytes > expected_bytes and not is_external):
            raise ReadError(
                f"The tensor {header.name!r} has {actual_bytes} bytes; "
                f"expected {expected_bytes} for its shape."
            )
        data_offset = data_range.start

        def read_elements(start: int, stop: int) -> Pixels:
            offset = data_offset + start * itemsize
            data = raw.read_range(segment.data_path, offset, (stop - start) * itemsize)
            return np.frombuffer(data, stored_dtype)

        return read_elements

    def decode_values() -> Pixels:
        if data_range is None:
            message_range = segment.message_range
            data = raw.read_range(segment.path, message_range.start, len(message_range))
            message = TensorProto.FromString(data)
            message.ClearField("segment")
        else:
            size = min(len(data_range), element_count)
            data = raw.read_range(segment.data_path, data_range.start, size)
            message = TensorProto(data_type=header.data_type, raw_data=data)
        message.dims[:] = [element_count]
        return numpy_helper.to_array(message)

    key = segment.path, segment.message_range, data_range, header.data_type, element_count
    return lambda start, stop: get_cached_frame(segment.data_path, key, decode_values)[start:stop]
