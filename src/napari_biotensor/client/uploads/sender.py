"""Send the chunks of a pending upload, from local threads or from dask workers."""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from dataclasses import dataclass, field, replace
from itertools import chain, count, product, repeat
from operator import contains
from threading import Event, Lock
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from napari_biotensor.client.tensor_info import TensorInfo, make_content_changed_error
from napari_biotensor.client.transport.connection import HEALTH_TIMEOUT, Connection
from napari_biotensor.client.uploads.input_array import UploadArray, is_dask_array
from napari_biotensor.client.uploads.versions import LabelVersion
from napari_biotensor.core import grid
from napari_biotensor.core.checksum import compute_checksum
from napari_biotensor.core.grid import Index, Pixels, Shape
from napari_biotensor.errors import (
    ContentChangedError,
    ServerUnavailableError,
    UploadCancelledError,
    UploadError,
)
from napari_biotensor.protocol import extensions, tickets, wire_pb2
from napari_biotensor.protocol.chunks.compression import (
    CompressionLevel,
    choose_compression_level,
    compress_pixels,
)
from napari_biotensor.protocol.chunks.encoded import to_payload_batch
from napari_biotensor.system.retry import call_with_retries
from napari_biotensor.system.thread_pool import DaemonThreadPool

T = TypeVar("T")

# May exceed the core count, because the threads often wait for the server's disk.
_THREAD_COUNT = 6
_FIRST_RETRY_DELAYS = (0.2, 0.5, 1.0)
_RETRY_DELAY = 2.0


class UploadProgress:
    """An upload's progress callback and cancel event. Neither is included when it is pickled."""

    def __init__(
        self,
        total_count: int,
        callback: Callable[[int, int], None] | None = None,
        cancel: Event | None = None,
    ) -> None:
        self.total_count = total_count
        self.cancel = cancel or Event()
        # Set when the upload has failed or been interrupted, and its threads must stop.
        self.is_aborted = False
        self._callback = callback
        self._completed_count = 0
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return UploadProgress, (self.total_count,)

    def add_chunks(self, chunk_count: int = 1) -> None:
        """Report `chunk_count` more chunks as completed."""
        with self._lock:
            self._completed_count += chunk_count
            if self._callback and chunk_count and not self.is_aborted:
                self._callback(self._completed_count, self.total_count)

    def mark_complete(self) -> None:
        """Report all remaining chunks, such as those that other processes sent, as completed."""
        self.add_chunks(self.total_count - self._completed_count)

    def raise_if_cancelled(self) -> None:
        if self.cancel.is_set() or self.is_aborted:
            raise UploadCancelledError("The upload was cancelled.", "cancelled")


class ChunkSelection:
    """The indices of the chunks that an upload sends or compares. Ranges are not materialized.

    They include the `stored_indices` of an earlier attempt, which may have covered other pixels.
    """

    def __init__(
        self,
        array: UploadArray,
        version: LabelVersion | None,
        chunk_shape: Shape,
        stored_indices: Iterable[Index],
    ) -> None:
        if version:
            self._ranges = (range(0),) * len(chunk_shape)
            indices = {*version.list_patched_chunks(chunk_shape), *stored_indices}
        else:
            box = array.foreground_box or grid.make_full_box(array.shape)
            self._ranges = grid.get_chunk_ranges(box, chunk_shape)
            indices = {i for i in stored_indices if not all(map(contains, self._ranges, i))}
        self._other_indices = sorted(indices)

    def __len__(self) -> int:
        return math.prod(map(len, self._ranges)) + len(self._other_indices)

    def __iter__(self) -> Iterator[Index]:
        return chain(product(*self._ranges), self._other_indices)


@dataclass(frozen=True)
class ChunkSender:
    """Sends the chunks of `array` to the pending upload `target`."""

    connection: Connection
    target: TensorInfo
    array: UploadArray
    progress: UploadProgress
    # Whether to omit all-zero chunks that the server does not have yet.
    should_skip_empty: bool
    # The chunks that the server has from an earlier attempt. None means an unknown checksum.
    checksums: dict[Index, int | None] = field(repr=False)
    # Set if `target` started as a copy of its base, so that only changed chunks are sent.
    version: LabelVersion | None = None

    def send_chunks(self, indices: ChunkSelection) -> int:
        """Send `indices`, or all of a dask array. Return how many chunks the server must have."""
        pool = DaemonThreadPool("upload", _THREAD_COUNT)
        try:
            if is_dask_array(self.array.data):
                return self._send_dask_array(self.array.data)
            return self._send_slices(pool, indices)
        except BaseException as error:
            self.progress.is_aborted = True
            can_finish = isinstance(error, Exception) and not isinstance(
                error, ServerUnavailableError
            )
            pool.shutdown(wait=can_finish, cancel_futures=True)
            raise

    def _send_slices(self, pool: DaemonThreadPool, indices: ChunkSelection) -> int:
        stored_count = 0
        pending: set[Future[bool]] = set()
        for index in indices:
            pending.add(pool.submit(self._send_slice, index))
            if len(pending) > _THREAD_COUNT:
                completed, pending = wait(pending, return_when=FIRST_COMPLETED)
                stored_count += sum(future.result() for future in completed)
        return stored_count + sum(future.result() for future in as_completed(pending))

    def _send_slice(self, index: Index) -> bool:
        box = grid.get_chunk_box(index, self.target.chunk_shape, self.target.shape)
        return self._send_chunk(index, self.array.data[self.array.to_input_box(box)])

    def _send_dask_array(self, data: Any) -> int:
        input_chunk_shape = grid.get_box_shape(
            self.array.to_input_box(grid.make_full_box(self.target.chunk_shape))
        )
        # Each task needs only the dtype and ndim of `data`, and must not contain its graph.
        placeholder = np.broadcast_to(np.zeros((), data.dtype), (0,) * data.ndim)
        task_sender = replace(self, array=replace(self.array, data=placeholder))
        stored_flags = data.rechunk(input_chunk_shape).map_blocks(
            task_sender.send_dask_block,
            chunks=(1,) * data.ndim,
            meta=np.empty((0,) * data.ndim, bool),
            name=f"upload-{secrets.token_hex(8)}",
        )
        return int(stored_flags.sum().compute())

    def send_dask_block(self, block: Pixels, block_id: Index) -> Pixels:
        """Send one block in a dask task, and return the result of `_send_chunk` as an array."""
        is_stored = self._send_chunk(self.array.reorder_values(block_id, 0), block)
        return np.full((1,) * len(block_id), is_stored)

    def _send_chunk(self, index: Index, block: Any) -> bool:
        """Send a chunk unless it is unchanged or skipped; return whether the server now has it."""
        self.progress.raise_if_cancelled()
        box = grid.get_chunk_box(index, self.target.chunk_shape, self.target.shape)
        pixels = self.array.convert_block(block, grid.get_box_shape(box))
        is_new = index not in self.checksums
        if self.version:
            is_needed = not (is_new and np.array_equal(pixels, self.version.read_base(box)))
        else:
            is_needed = not (self.should_skip_empty and is_new and not pixels.any())
        if is_needed and (is_new or self.checksums[index] != compute_checksum(pixels)):
            self._put_chunk(index, pixels)
        self.progress.add_chunks()
        return is_needed

    def _put_chunk(self, index: Index, pixels: Pixels) -> None:
        connection, window = self.connection, self.connection.traffic.uploads
        command = wire_pb2.PutCommand()
        if connection.supports(extensions.ENCODED_CHUNKS):
            level = choose_compression_level(window.throughput.bytes_per_second)
            if self.target.is_label_set:  # They compress so well that any connection gains.
                level = max(level, CompressionLevel.LZ4)
            chunk = compress_pixels(pixels, level)
            batch = to_payload_batch([chunk])
            command.chunk_header.CopyFrom(chunk.header)
        else:
            batch = pa.record_batch({"data": pixels.reshape(-1).view(pixels.real.dtype)})

        def send_batch(transfer_seconds: float) -> float:
            self.progress.raise_if_cancelled()
            reply = connection.put_batch(command, batch, connection.timeout + transfer_seconds)
            is_encoded = command.HasField("chunk_header")
            content = reply if reply and is_encoded else b""
            return connection.parse_message(wire_pb2.ChunkMessage, content).server_seconds

        def attempt_put() -> None:
            command.chunk_ticket = self._get_ticket(index)
            window.send_chunk(batch.nbytes, send_batch, self.progress.raise_if_cancelled)

        try:
            call_until_available(attempt_put, connection, self.progress)
        except ContentChangedError as error:
            raise UploadError(
                f"The upload {self.target.array_id!r} was discarded, "
                "and another upload has reused its name.",
                "replaced",
            ) from error

    def _get_ticket(self, index: Index) -> bytes:
        target = self.target
        if self.connection.supports(extensions.CHUNK_LISTS):
            address = tickets.encode_address(
                target.array_id, target.content_version, target.pyramid[0], target.chunk_shape
            )
            return tickets.encode_chunk_ticket(address, index)
        box = grid.get_chunk_box(index, target.chunk_shape, target.shape)
        descriptor, plan = self.connection.plan_chunks(target.array_id, box)
        if descriptor.content_version != (target.content_version or b""):
            raise make_content_changed_error(target)
        if len(plan.endpoints) != 1 or tuple(descriptor.shape) != grid.get_box_shape(box):
            raise UploadError(
                f"The server's plan for chunk {index} of {target.array_id!r} does not match "
                f"chunk_shape={target.chunk_shape}: report this to its administrator.",
                "grid",
            )
        return bytes(plan.endpoints[0].ticket.ticket)


def call_until_available(
    function: Callable[[], T], connection: Connection, progress: UploadProgress
) -> T:
    """Retry the idempotent `function` until the connection's timeout, or a cancellation."""

    def sleep_unless_cancelled(delay: float) -> None:
        progress.cancel.wait(delay)
        progress.raise_if_cancelled()

    attempt_indices = count()

    def attempt_call() -> T:
        # A frozen server would hold a repeated call for the entire timeout, and this one briefly.
        if next(attempt_indices):
            connection.fetch_health()
        return function()

    delays = chain(_FIRST_RETRY_DELAYS, repeat(_RETRY_DELAY))
    timeout = max(connection.timeout - HEALTH_TIMEOUT, connection.timeout / 2)
    return call_with_retries(attempt_call, delays, timeout=timeout, sleep=sleep_unless_cancelled)
