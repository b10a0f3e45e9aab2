"""Read a stream of record batches into a table, with a size limit."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyarrow import flight

MAX_TABLE_BYTES = 2**30
ZSTD_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def collect_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, max_bytes: int, size_error: Exception
) -> pa.Table:
    """Combine `batches` into a table. Raise `size_error` as soon as they exceed `max_bytes`."""
    return pa.Table.from_batches(list(_limit_batches(batches, max_bytes, size_error)), schema)


def iter_bounded_batches(
    reader: flight.MetadataRecordBatchReader, max_bytes: int, size_error: Exception
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of a Flight stream. Raise `size_error` once they exceed `max_bytes`."""
    batches = (message.data for message in reader if message.data is not None)
    return _limit_batches(batches, max_bytes, size_error)


def read_bounded_table(
    reader: flight.MetadataRecordBatchReader, max_bytes: int, size_error: Exception
) -> pa.Table:
    """Read a Flight stream into a table. Raise `size_error` as soon as it exceeds `max_bytes`."""
    batches = list(iter_bounded_batches(reader, max_bytes, size_error))
    return pa.Table.from_batches(batches, reader.schema)


def _limit_batches(
    batches: Iterable[pa.RecordBatch], max_bytes: int, size_error: Exception
) -> Iterator[pa.RecordBatch]:
    total_bytes = 0
    for batch in batches:
        total_bytes += batch.nbytes
        if total_bytes > max_bytes:
            raise size_error
        yield batch
