"""Detection of a DoPut stream that has ended before its sender had finished."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow import flight


class CheckedStreamReader:
    """Yields the messages of `reader`, and then raises if the call was cancelled.

    Flight ends the stream without an error if its sender is killed, disconnects or times out.
    """

    def __init__(
        self, reader: flight.MetadataRecordBatchReader, is_cancelled: Callable[[], bool]
    ) -> None:
        self._reader = reader
        self._is_cancelled = is_cancelled

    @property
    def schema(self) -> pa.Schema:
        return self._reader.schema

    def __iter__(self) -> Iterator[flight.FlightStreamChunk]:
        yield from self._reader
        if self._is_cancelled():
            raise flight.FlightCancelledError("The call ended before its stream was complete.")
