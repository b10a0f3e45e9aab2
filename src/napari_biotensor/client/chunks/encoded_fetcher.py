"""Fetch encoded chunks from our server: many in one stream, validating any older copies."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from operator import mul

from pyarrow import flight

from napari_biotensor.client.chunks.cache import CachedChunk
from napari_biotensor.client.chunks.fetcher import ChunkFetcher
from napari_biotensor.client.scheduling.requests import ChunkBatch
from napari_biotensor.client.tensor_info import TensorInfo, make_content_changed_error
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core.grid import Index, Shape, clip_chunk_shape
from napari_biotensor.core.pyramid import Level, SampledLevel
from napari_biotensor.protocol import extensions, tickets, wire_pb2
from napari_biotensor.protocol.chunks.encoded import EncodedChunk, from_payload_batch
from napari_biotensor.protocol.chunks.plain import make_wrong_chunk_error
from napari_biotensor.protocol.chunks.shared_memory import BUFFER_BYTES, SharedMemoryBuffer
from napari_biotensor.system.allocator import copy_array

# The compression ratio that is assumed until a chunk has arrived.
_PRIOR_RATIO = 2


@dataclass
class _EncodedStream:
    """The state of one call."""

    batch: ChunkBatch
    # By position in the ticket, the chunks that no message has answered.
    pending: dict[int, Index]
    # The copies whose stamps were sent.
    copies: dict[Index, CachedChunk | EncodedChunk]
    buffer: SharedMemoryBuffer | None
    decodes: list[Future[None]] = field(default_factory=list)


class EncodedFetcher(ChunkFetcher):
    """A fetcher for the extension `encoded_chunks`. Its cached chunks outlive a version."""

    chunks_per_stream = extensions.MAX_CHUNKS_PER_TICKET

    def __init__(
        self, connection: Connection, info: TensorInfo, level: Level, chunk_shape: Shape, name: str
    ) -> None:
        super().__init__(connection, info, level, chunk_shape, name, cache_version=b"")
        self._steps: Shape = ()
        if isinstance(level, SampledLevel):  # A ticket names the chunks that are sampled.
            self._steps, level = level.steps, level.base
            chunk_shape = clip_chunk_shape(list(map(mul, chunk_shape, self._steps)), level.shape)
        chunks_per_buffer = BUFFER_BYTES // (self.chunk_bytes * math.prod(self._steps))
        self.max_batch_length = max(1, min(chunks_per_buffer, self.chunks_per_stream))
        self.wire_bytes = (
            0 if connection.supports_shared_memory else self.chunk_bytes / _PRIOR_RATIO
        )
        address = tickets.encode_address(info.array_id, info.snapshot, level, chunk_shape)
        self._stub = tickets.encode_stub(address)

    def _fetch_pending(self, batch: ChunkBatch) -> None:
        self._stream_chunks(batch, is_fallback=False)
        # What is left are stored blocks and copies on disk that could not be decoded here.
        self._stream_chunks(batch, is_fallback=True)

    def _stream_chunks(self, batch: ChunkBatch, *, is_fallback: bool) -> None:
        connection, indices = self._connection, self.scheduler.list_pending(batch)
        if not indices:
            return
        copies = {} if is_fallback else self._find_copies(indices)
        shared_memory = connection.context.shared_memory
        with (
            shared_memory.acquire_buffer()
            if connection.supports_shared_memory
            else nullcontext() as buffer
        ):
            options = wire_pb2.ChunkOptions(
                throughput=self.scheduler.throughput.bytes_per_second,
                decode_on_server=is_fallback,
                known_stamps=[_get_stamp(copies.get(i)) for i in indices] if copies else (),
                shared_memory=buffer.handle if buffer else None,
                steps=self._steps,
            )
            ticket = self._stub + tickets.encode_indices(indices) + tickets.encode_options(options)
            stream = _EncodedStream(batch, dict(enumerate(indices)), copies, buffer)
            deadline = self._get_deadline(batch, len(indices))
            try:
                for message in connection.stream_messages(ticket, deadline, batch.cancellation):
                    self._receive_message(stream, message)
            finally:  # A retry must not fetch the chunks that are still being decoded.
                errors = [decode.exception() for decode in stream.decodes]
        if error := next(filter(None, errors), None):
            raise error
        if stream.pending or (is_fallback and self.scheduler.list_pending(batch)):
            raise make_wrong_chunk_error(f"no valid data for {len(batch.waiters)} chunks")

    def _find_copies(self, indices: Sequence[Index]) -> dict[Index, CachedChunk | EncodedChunk]:
        copies: dict[Index, CachedChunk | EncodedChunk] = {}
        copies |= self._cache.get_chunks(self._cache_key, indices)
        if disk_cache := self._disk_cache:
            loaded = {i: disk_cache.load_chunk(i) for i in indices if i not in copies}
            copies |= {index: chunk for index, chunk in loaded.items() if chunk}
        return copies

    def _receive_message(self, stream: _EncodedStream, data: flight.FlightStreamChunk) -> None:
        batch = stream.batch
        message = self._connection.parse_message(
            wire_pb2.ChunkMessage, bytes(data.app_metadata or b"")
        )
        if message.chunks and len(stream.pending) == len(batch.waiters):
            self.server_seconds = message.server_seconds
        unmodified = [_pop_index(stream, position) for position in message.unmodified_positions]
        indices = [_pop_index(stream, position) for position in message.positions]
        try:
            payloads = from_payload_batch(data.data)
            wire_bytes = len(payloads)
            sizes = [sum(header.block_sizes) for header in message.chunks]
            if message.is_shared and stream.buffer:
                payloads = stream.buffer.read_next(sum(sizes))
            entries = list(zip(indices, message.chunks, sizes, accumulate(sizes), strict=True))
        except ValueError as error:
            raise make_wrong_chunk_error(error) from error
        self.scheduler.record_message(
            batch, unmodified + indices, wire_bytes, message.server_seconds
        )
        for index in unmodified:
            self._reuse_copy(stream, index)
        for index, header, size, end in entries:
            self._record_wire_bytes(wire_bytes / len(entries))
            self._check_not_changed(stream.copies.get(index))
            chunk = EncodedChunk(header, payloads[end - size : end])
            if chunk.is_raw and message.is_shared:  # The buffer will be reused.
                chunk = EncodedChunk(header, copy_array(chunk.payload))
            self._start_decode(stream, index, chunk, is_new=True)

    def _check_not_changed(self, replaced: CachedChunk | EncodedChunk | None) -> None:
        """Raise if the server replaces a chunk of this snapshot, which it may have forgotten."""
        is_in_snapshot = (
            isinstance(replaced, CachedChunk) and self._info.snapshot in replaced.validation_times
        )
        if is_in_snapshot and self._info.is_volatile:
            raise make_content_changed_error(self._info)

    def _reuse_copy(self, stream: _EncodedStream, index: Index) -> None:
        copy = stream.copies.get(index)
        if copy is None:
            raise make_wrong_chunk_error(f"chunk {index} is unmodified, but had no stamp")
        if isinstance(copy, CachedChunk):
            self._complete_chunk(stream.batch, index, copy.pixels, copy.stamp)
        else:
            self._start_decode(stream, index, copy, is_new=False)

    def _start_decode(
        self, stream: _EncodedStream, index: Index, chunk: EncodedChunk, *, is_new: bool
    ) -> None:
        decode = partial(self._decode_chunk, stream.batch, index, chunk, is_new=is_new)
        is_only_chunk = len(stream.batch.waiters) == 1
        if is_only_chunk or self._steps or (chunk.is_fast_to_decode and not self._disk_cache):
            decode()
        else:
            stream.decodes.append(self._connection.context.decode_pool.submit(decode))

    def _decode_chunk(
        self, batch: ChunkBatch, index: Index, chunk: EncodedChunk, *, is_new: bool
    ) -> None:
        batch.cancellation.raise_if_cancelled()
        try:
            pixels = chunk.decode_pixels(self.get_chunk_shape(index), self._info.dtype)
        except ValueError as error:
            if is_new and not chunk.header.is_stored:
                raise make_wrong_chunk_error(error) from error
            return
        if is_new:
            self._save_chunk(batch, index, chunk, pixels)
        self._complete_chunk(batch, index, pixels, chunk.header.stamp)


def _pop_index(stream: _EncodedStream, position: int) -> Index:
    if position not in stream.pending:
        raise make_wrong_chunk_error(f"unexpected {position=}")
    return stream.pending.pop(position)


def _get_stamp(copy: CachedChunk | EncodedChunk | None) -> bytes:
    if isinstance(copy, EncodedChunk):
        return copy.header.stamp
    return copy.stamp if copy else b""
