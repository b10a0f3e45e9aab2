"""The DoGet call of chunks."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pyarrow as pa

from napari_biotensor.core.grid import Pixels
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.array_ids import is_label_set_id
from napari_biotensor.protocol.chunks.encoded import PAYLOAD_SCHEMA, to_payload_batch
from napari_biotensor.protocol.chunks.plain import CHUNK_SCHEMA, to_plain_batch
from napari_biotensor.protocol.chunks.shared_memory import SharedMemoryMapper
from napari_biotensor.server.chunks.encoder import ChunkEncoder
from napari_biotensor.server.chunks.request import LevelRequest, Run
from napari_biotensor.server.chunks.streamer import ChunkStreamer
from napari_biotensor.server.flight.tickets import parse_ticket, resolve_level
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors.content_version import make_stale_error
from napari_biotensor.server.tensors.resolver import TensorResolver


class ChunkHandlers:
    """Converts a chunk ticket to a stream of record batches."""

    def __init__(
        self, streamer: ChunkStreamer, tensors: TensorResolver, uploads: UploadStore
    ) -> None:
        self._streamer = streamer
        self._encoder = ChunkEncoder(streamer)
        self._tensors = tensors
        self._uploads = uploads
        self._shared_memory = SharedMemoryMapper()

    def open_stream(
        self, ticket: wire_pb2.TensorTicket, is_cancelled: Callable[[], bool], *, is_local: bool
    ) -> tuple[pa.Schema, Iterator[object], pa.ipc.IpcWriteOptions | None]:
        """Return the arguments of the `GeneratorStream` for `ticket`."""
        address, indices = parse_ticket(ticket)
        served = self._tensors.find_tensor(address.array_id)
        self._uploads.check_readable(served.array_id)
        served = served.select_version(address.content_version)
        level = resolve_level(address, indices, served)
        request = LevelRequest(level, tuple(address.chunk_shape), indices, address.content_version)
        if ticket.HasField("options"):
            steps = ticket.options.steps
            if steps and (len(steps) != len(request.chunk_shape) or 0 in steps):
                raise InvalidRequestError(
                    f"steps must be {len(request.chunk_shape)} positive integers.", "bad_ticket"
                )
            if not is_local:
                ticket.options.ClearField("shared_memory")
            return PAYLOAD_SCHEMA, self._stream_encoded(request, ticket.options, is_cancelled), None
        if request.chunk_shape != level.chunk_shape:
            raise make_stale_error()
        # Labels compress a hundredfold, and every Arrow client can decompress them.
        codec = "zstd" if is_label_set_id(served.array_id) else None
        options = pa.ipc.IpcWriteOptions(compression=codec)
        return CHUNK_SCHEMA, self._stream_plain(request, is_cancelled), options

    def _stream_plain(
        self, request: LevelRequest, is_cancelled: Callable[[], bool]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the chunks in the order of the ticket."""

        def read_run(run: Run) -> list[Pixels]:
            boxes = [request.boxes[position] for position in run]
            return self._streamer.reader.read_chunks(request, boxes)[0]

        for chunks in self._streamer.stream_runs(request, read_run, is_cancelled):
            yield from map(to_plain_batch, chunks or ())

    def _stream_encoded(
        self,
        request: LevelRequest,
        options: wire_pb2.ChunkOptions,
        is_cancelled: Callable[[], bool],
    ) -> Iterator[tuple[pa.RecordBatch, bytes]]:
        server_seconds, start_time = 0.0, time.perf_counter()
        with ExitStack() as stack:
            writer = None
            if options.HasField("shared_memory"):
                writer = stack.enter_context(self._shared_memory.open_writer(options.shared_memory))
            if writer is None:
                options.ClearField("shared_memory")
            messages = self._encoder.stream_messages(request, options, is_cancelled)
            for message, chunks in stack.enter_context(closing(messages)):
                payloads = [chunk.payload for chunk in chunks]
                message.is_shared = bool(writer and writer.write_payloads(payloads))
                batch = to_payload_batch([] if message.is_shared else chunks)
                message.chunks.extend(chunk.header for chunk in chunks)
                # The time during which this generator is suspended is that of the network.
                server_seconds += time.perf_counter() - start_time
                message.server_seconds = server_seconds
                yield batch, message.SerializeToString()
                start_time = time.perf_counter()
