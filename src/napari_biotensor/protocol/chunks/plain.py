"""The base protocol's chunk: one Arrow row with the columns `data`, `shape` and `dtype`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from napari_biotensor.core.dtypes import parse_dtype, to_native_dtype
from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.errors import IncompatibleServerError

FLIGHT_PROTOCOL = 3
CHUNK_FORMAT_KEY = b"chunk_wire_protocol"
CHUNK_FORMAT = b"2"
MAX_CHUNK_BYTES = 64 * 2**20

CHUNK_SCHEMA = pa.schema(
    [("data", pa.binary()), ("shape", pa.list_(pa.int64())), ("dtype", pa.string())],
    {CHUNK_FORMAT_KEY: CHUNK_FORMAT, "flight_protocol": str(FLIGHT_PROTOCOL)},
)


def is_valid_chunk_size(chunk_shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Return whether a client accepts chunks of this shape. Some servers exceed the limit."""
    nbytes = math.prod(chunk_shape) * dtype.itemsize
    return min(chunk_shape, default=1) >= 1 and nbytes <= 2 * MAX_CHUNK_BYTES


def to_plain_batch(pixels: Pixels) -> pa.RecordBatch:
    """Wrap `pixels` in a record batch. The data is copied only if it is not contiguous."""
    offsets, shape_column, dtype_column = _build_layout_arrays(pixels.shape, pixels.dtype.str)
    buffer = pa.py_buffer(np.ravel(pixels).view(np.uint8))
    data_column = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, buffer])
    columns = [data_column, shape_column, dtype_column]
    return pa.RecordBatch.from_arrays(columns, schema=CHUNK_SCHEMA)


def from_plain_batch(batch: pa.RecordBatch, shape: Shape, dtype: np.dtype[Any]) -> Pixels:
    """Return a view of the chunk in `batch`, after checking its `shape` and `dtype`."""
    try:
        received_shape = tuple(batch.column("shape")[0].as_py())
        received_dtype = parse_dtype(batch.column("dtype")[0].as_py())
        if (
            batch.num_rows != 1
            or received_shape != shape
            or to_native_dtype(received_dtype) != to_native_dtype(dtype)
        ):
            raise ValueError(
                f"expected num_rows=1, shape={shape}, dtype={dtype}; "
                f"got num_rows={batch.num_rows}, shape={received_shape}, dtype={received_dtype}"
            )
        return np.frombuffer(batch.column("data")[0].as_buffer(), received_dtype).reshape(shape)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise make_wrong_chunk_error(error) from error


def make_wrong_chunk_error(cause: Exception | str) -> IncompatibleServerError:
    return IncompatibleServerError(
        f"The server sent a wrong chunk ({cause}). Report this to its administrator.", "bad_chunk"
    )


def get_upload_column_type(dtype: np.dtype[Any]) -> pa.DataType:
    """Return the Arrow type of an uploaded chunk. Complex values are sent as pairs of floats."""
    # Arrow has no complex type.
    return pa.from_numpy_dtype(np.empty(0, to_native_dtype(dtype)).real.dtype)


@lru_cache(maxsize=1024)
def _build_layout_arrays(shape: Shape, dtype: str) -> tuple[pa.Buffer, pa.Array, pa.Array]:
    """Return the offsets buffer of the `data` column, and the `shape` and `dtype` columns."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    offsets = pa.py_buffer(np.array([0, nbytes], np.int32))
    return offsets, pa.array([shape], CHUNK_SCHEMA.field("shape").type), pa.array([dtype])
