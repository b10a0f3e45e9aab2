"""Fetch chunks by the base protocol: uncompressed, and each in a call of its own."""

import time
from contextlib import suppress
from functools import partial

from napari_biotensor.client.chunks.fetcher import ChunkFetcher
from napari_biotensor.client.chunks.ticket_provider import TicketProvider
from napari_biotensor.client.scheduling.requests import ChunkBatch
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core.grid import Index
from napari_biotensor.core.pyramid import Level
from napari_biotensor.protocol.chunks.encoded import to_raw_chunk
from napari_biotensor.protocol.chunks.plain import from_plain_batch, make_wrong_chunk_error
from napari_biotensor.system.thread_pool import run_in_background

_MAX_BATCH_LENGTH = 16
_MAX_BATCH_BYTES = 32 * 2**20
# The server sends nothing while it computes a chunk, so it is allowed to read level 0 at this rate.
_MIN_SERVER_BYTES_PER_SECOND = 2e6


class PlainFetcher(ChunkFetcher):
    """A fetcher for any server. Creating it requests a plan, which verifies the content version."""

    chunks_per_stream = 1

    def __init__(self, connection: Connection, info: TensorInfo, level: Level, name: str) -> None:
        self._tickets = TicketProvider(connection, info, level)
        chunk_shape, version = self._tickets.chunk_shape, info.content_version or None
        super().__init__(connection, info, level, chunk_shape, name, version)
        self.max_batch_length = max(1, min(_MAX_BATCH_BYTES // self.chunk_bytes, _MAX_BATCH_LENGTH))

    def get_timeout(self, chunk_count: int) -> float:
        is_computed = self._level.is_reduced and not self._level.native
        read_bytes = self._get_server_read_bytes(chunk_count) if is_computed else 0
        return super().get_timeout(chunk_count) + read_bytes / _MIN_SERVER_BYTES_PER_SECOND

    def _fetch_pending(self, batch: ChunkBatch) -> None:
        indices = [i for i in self.scheduler.list_pending(batch) if not self._load_chunk(batch, i)]
        calls = [
            run_in_background(partial(self._fetch_chunk, batch, index, ticket))
            for index, ticket in zip(indices, self._tickets.get_tickets(indices), strict=True)
        ]
        if error := next(filter(None, [call.exception() for call in calls]), None):
            raise error

    def _load_chunk(self, batch: ChunkBatch, index: Index) -> bool:
        """Deliver a chunk from the disk cache, and return whether it was there."""
        if chunk := self._disk_cache and self._disk_cache.load_chunk(index):
            with suppress(ValueError):
                pixels = chunk.decode_pixels(self.get_chunk_shape(index), self._info.dtype)
                self._complete_chunk(batch, index, pixels)
                return True
        return False

    def _fetch_chunk(self, batch: ChunkBatch, index: Index, ticket: bytes) -> None:
        connection, start_time = self._connection, time.perf_counter()

        def record_server_time() -> None:
            # On a busy connection, the first reply also waits behind other data.
            if batch.start.is_idle:
                elapsed = time.perf_counter() - start_time
                self.server_seconds = max(0.0, elapsed - connection.traffic.round_trip.seconds)

        deadline = self._get_deadline(batch, 1)
        for message in connection.stream_messages(
            ticket, deadline, batch.cancellation, record_server_time
        ):
            pixels = from_plain_batch(message.data, self.get_chunk_shape(index), self._info.dtype)
            self.scheduler.record_message(batch, [index], pixels.nbytes, self.server_seconds)
            pixels = pixels.astype(self._info.dtype, copy=False)
            self._save_chunk(batch, index, to_raw_chunk(pixels), pixels)
            self._complete_chunk(batch, index, pixels)
            return
        raise make_wrong_chunk_error(f"the stream of chunk {index} is empty")
