"""Answer a request for encoded chunks: validate the client's copies, and encode the others."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from functools import partial

from napari_biotensor.core import grid
from napari_biotensor.core.downsampling import NEAREST, downsample_array
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box
from napari_biotensor.formats.io.blocks import read_encoded_chunks
from napari_biotensor.protocol.chunks.codecs import LOSSY_CODECS
from napari_biotensor.protocol.chunks.compression import (
    SUFFICIENT_RATIO,
    CompressionLevel,
    choose_compression_level,
    compress_pixels,
)
from napari_biotensor.protocol.chunks.encoded import EncodedChunk
from napari_biotensor.protocol.wire_pb2 import ChunkMessage, ChunkOptions
from napari_biotensor.server.chunks.request import CORE_COUNT, LevelRequest, Run
from napari_biotensor.server.chunks.streamer import ChunkStreamer
from napari_biotensor.system.thread_pool import DaemonThreadPool

PendingChunk = EncodedChunk | Future[EncodedChunk]


@dataclass
class _RunResult:
    unmodified_positions: list[int] = field(default_factory=list)
    # The position, the content and the stamp of each other chunk.
    chunks: list[tuple[int, PendingChunk, bytes]] = field(default_factory=list)


class ChunkEncoder:
    """Produces the messages of a stream of encoded chunks."""

    def __init__(self, streamer: ChunkStreamer) -> None:
        self._streamer = streamer
        # Chunks are compressed in order, so that the first is sent while the others are not ready.
        self._compression_pool = DaemonThreadPool("compress", CORE_COUNT)

    def stream_messages(
        self,
        request: LevelRequest,
        options: ChunkOptions,
        is_cancelled: Callable[[], bool],
    ) -> Generator[tuple[ChunkMessage, list[EncodedChunk]]]:
        """Yield each message, with the chunks that it describes.

        Chunks for shared memory are yielded by the run, because a message costs more than a copy.
        """
        is_shared = options.HasField("shared_memory")
        compression = choose_compression_level(math.inf if is_shared else options.throughput)
        process_run = partial(self._process_run, request, options, compression)
        for result in self._streamer.stream_runs(request, process_run, is_cancelled):
            if result is None:
                yield ChunkMessage(), []
                continue
            if result.unmodified_positions:
                yield ChunkMessage(unmodified_positions=result.unmodified_positions), []
            groups = [result.chunks] if is_shared else [[entry] for entry in result.chunks]
            for group in filter(None, groups):
                chunks = []
                for _, pending, stamp in group:
                    chunks.append(pending.result() if isinstance(pending, Future) else pending)
                    chunks[-1].header.stamp = stamp
                yield ChunkMessage(positions=[position for position, _, _ in group]), chunks

    def _process_run(
        self, request: LevelRequest, options: ChunkOptions, compression: CompressionLevel, run: Run
    ) -> _RunResult:
        result = _RunResult(_find_unmodified(request, options.known_stamps, run))
        if positions := [p for p in run if p not in result.unmodified_positions]:
            boxes = [request.boxes[position] for position in positions]
            chunks, stamps = self._encode_chunks(request, boxes, options, compression)
            result.chunks += zip(positions, chunks, stamps, strict=True)
        return result

    def _encode_chunks(
        self,
        request: LevelRequest,
        boxes: Sequence[Box],
        options: ChunkOptions,
        compression: CompressionLevel,
    ) -> tuple[Sequence[PendingChunk], list[bytes]]:
        level, reader = request.level, self._streamer.reader
        submit = partial(self._submit_compression, request)
        must_decode = options.decode_on_server or options.steps
        blocks = None if must_decode else level.get_aligned_blocks(request.chunk_shape)
        if blocks is None:
            arrays, stamps = reader.read_chunks(request, boxes)
            if options.steps:
                arrays = [downsample_array(pixels, options.steps, NEAREST) for pixels in arrays]
            # A preview must not queue behind the chunks that it stands in for.
            if compression == CompressionLevel.NONE or options.steps:
                return [compress_pixels(pixels, compression) for pixels in arrays], stamps
            return [submit(partial(compress_pixels, a, compression)) for a in arrays], stamps
        start_time = time.perf_counter()
        read_chunks = partial(read_encoded_chunks, blocks, boxes)
        chunks, stamps = level.read_verified(read_chunks, boxes, request.version)
        pixel_count = sum(math.prod(grid.get_box_shape(box)) for box in boxes)
        nbytes = pixel_count * level.served.tensor.dtype.itemsize
        reader.record_decode_rate(level.served.array_id, nbytes, time.perf_counter() - start_time)
        if compression < CompressionLevel.ZSTD or blocks.encoding.codec in LOSSY_CODECS:
            return chunks, stamps
        return [
            submit(partial(_transcode_chunk, request, chunk, box, compression))
            for chunk, box in zip(chunks, boxes, strict=True)
        ], stamps

    def _submit_compression(
        self, request: LevelRequest, compress: Callable[[], EncodedChunk]
    ) -> Future[EncodedChunk]:
        def compress_unless_cancelled() -> EncodedChunk:
            if request.cancel_event.is_set():
                raise CancelledError
            return compress()

        return self._compression_pool.submit(compress_unless_cancelled)


def _find_unmodified(request: LevelRequest, known_stamps: Sequence[bytes], run: Run) -> list[int]:
    """Return the positions in `run` whose known stamps are current."""
    positions = [p for p in run if p < len(known_stamps) and known_stamps[p]]
    if not positions:
        return []
    stamps = request.level.fetch_stamps([request.boxes[p] for p in positions], request.version)
    return [p for p, stamp in zip(positions, stamps, strict=True) if stamp == known_stamps[p]]


def _transcode_chunk(
    request: LevelRequest, stored: EncodedChunk, box: Box, compression: CompressionLevel
) -> EncodedChunk:
    """Return the smaller of the `stored` chunk and its pixels at `compression`."""
    shape, dtype = grid.get_box_shape(box), to_native_dtype(request.level.served.tensor.dtype)
    if SUFFICIENT_RATIO * len(stored.payload) <= math.prod(shape) * dtype.itemsize:
        return stored
    try:
        pixels = stored.decode_pixels(shape, dtype)
    except ValueError:  # The client fails too, and then asks for the format's own decoder.
        return stored
    return min(stored, compress_pixels(pixels, compression), key=lambda chunk: chunk.payload.nbytes)
