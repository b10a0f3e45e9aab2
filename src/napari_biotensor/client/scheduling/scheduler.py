"""The scheduler through which every chunk that is read from one server passes.

It keeps just enough data in flight to fill the connection. Everything else waits in its queues,
where it can still be overtaken or cancelled.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Condition

from napari_biotensor.client.scheduling.requests import ChunkBatch, ChunkRequest, Priority
from napari_biotensor.client.scheduling.throughput import RoundTripEstimator, ThroughputEstimator
from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.system.thread_pool import run_in_background

# How long the data in flight may delay a more urgent request.
FOREGROUND_QUEUE_SECONDS = 0.15
BACKGROUND_QUEUE_SECONDS = 0.03
# Limits on the batches of one priority and above, whatever the connection's throughput.
_MAX_STREAMS = 32
# They hold these decoded bytes, plus those that can be decoded at this rate in one round trip.
_BASE_DECODED_BYTES = 32 * 2**20
_DECODED_BYTES_PER_SECOND = 5e8
# A batch starts only when this fraction of the window or less is in use, so batches are not tiny.
_REFILL_FRACTION = 0.75
# A batch without a chunk for this long waits for the server, and does not occupy the connection.
_STALL_SECONDS = 1.0
# The interval at which the dispatcher wakes: with queued requests, and without.
_QUEUE_POLL_INTERVAL = 0.01
_IDLE_POLL_INTERVAL = 0.1
_IDLE_TIMEOUT = 5.0


class ChunkScheduler:
    """Queues of requests by priority, from which a dispatcher thread starts batches.

    Callers only add and remove requests, so Ctrl+C cannot leave a fetch half started.
    """

    def __init__(self, round_trip: RoundTripEstimator) -> None:
        self.throughput = ThroughputEstimator(round_trip)
        self._condition = Condition()
        self._queues: dict[Priority, deque[ChunkRequest]] = {key: deque() for key in Priority}
        self._batches: list[ChunkBatch] = []
        self._has_dispatcher = False
        # The time of the server's last message in any batch.
        self._activity_time = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._batches

    def submit_request(self, request: ChunkRequest) -> None:
        """Queue `request`. Until it is cancelled, `on_result` is called once for each chunk."""
        with self._condition:
            if batches := self._list_batches(request):
                request.queued = deque(i for i in request.queued if not _join(batches, request, i))
            self._enqueue_request(request)

    @contextmanager
    def defer_dispatch(self) -> Iterator[None]:
        """Start no batch in this context, so that the requests submitted in it start together."""
        with self._condition:
            yield

    def cancel_request(self, request: ChunkRequest) -> None:
        """Drop the queued chunks of `request`, and abort the batches that nobody else needs."""
        with self._condition:
            request.is_cancelled = True
            if request in (queue := self._queues[request.priority]):
                queue.remove(request)
            for batch in self._list_batches(request):
                if batch.waiters and not batch.is_needed:
                    batch.cancellation.cancel()
            self._condition.notify()

    def is_fetching(self, source_key: object, index: Index) -> bool:
        return any(
            index in batch.waiters and batch.request.source.key == source_key
            for batch in self._batches.copy()
        )

    def list_pending(self, batch: ChunkBatch) -> list[Index]:
        """Return the chunks of `batch` that have not been delivered."""
        with self._condition:
            return list(batch.waiters)

    def record_message(
        self, batch: ChunkBatch, indices: Sequence[Index], nbytes: int, server_seconds: float
    ) -> None:
        """Record a message of `nbytes` that answers `indices`, which may be none."""
        with self._condition:
            batch.activity_time = self._activity_time = time.perf_counter()
            if indices:
                batch.progress_time = batch.activity_time
                for index in indices:
                    batch.wire_bytes.pop(index, None)
                self.throughput.record_bytes(
                    batch.start, nbytes, server_seconds, is_last=not batch.wire_bytes
                )
                self._wake_dispatcher()

    def deliver_chunk(self, batch: ChunkBatch, index: Index, pixels: Pixels) -> None:
        with self._condition:
            requests = batch.waiters.pop(index, [])
            batch.wire_bytes.pop(index, None)
            batch.activity_time = time.perf_counter()
            if not batch.waiters:
                self._end_batch(batch)
        for request in requests:
            if not request.is_cancelled:
                request.on_result(index, pixels)

    def _list_batches(self, request: ChunkRequest) -> list[ChunkBatch]:
        """Return the running batches whose chunks can answer `request`."""
        return [
            batch
            for batch in self._batches
            if batch.request.source.key == request.source.key
            and not batch.cancellation.is_cancelled
        ]

    def _enqueue_request(self, request: ChunkRequest) -> None:
        queue = self._queues[request.priority]
        if request.queued and request not in queue:
            queue.append(request)
        if self._has_dispatcher:
            self._condition.notify()
        else:
            run_in_background(self._run_dispatcher)

    def _wake_dispatcher(self) -> None:
        if any(self._queues.values()):
            self._condition.notify()

    def _run_dispatcher(self) -> None:
        with self._condition:
            if self._has_dispatcher:
                return
            self._has_dispatcher = True
            try:
                while self._dispatch_batches() or self._condition.wait(_IDLE_TIMEOUT):
                    pass
            finally:
                self._has_dispatcher = False
                if any(self._queues.values()):  # A request came just as the wait timed out.
                    run_in_background(self._run_dispatcher)

    def _dispatch_batches(self) -> bool:
        """End and start the batches that are due, then wait. Return False if there is no work."""
        now = time.perf_counter()
        for batch in self._batches.copy():
            if batch.cancellation.is_cancelled:
                self._end_batch(batch)
            elif batch.wire_bytes and now > batch.activity_time + batch.timeout:
                batch.cancellation.cancel()
                self._end_batch(batch, batch.request.source.make_timeout_error())
        while self._start_batch(now):
            pass
        is_queued = any(self._queues.values())
        if not (is_queued or self._batches):
            return False
        self._condition.wait(_QUEUE_POLL_INTERVAL if is_queued else _IDLE_POLL_INTERVAL)
        return True

    def _start_batch(self, now: float) -> bool:
        """Serve the most urgent request, and return whether there was one, and capacity for it."""
        queue = next(filter(None, self._queues.values()), None)
        if queue is None:
            return False
        request = queue[0]
        batches = [batch for batch in self._batches if batch.request.priority <= request.priority]
        if sum(batch.stream_count for batch in batches) >= _MAX_STREAMS:
            return False
        active_batches = [
            batch
            for batch in batches
            if now < batch.progress_time + batch.transfer_seconds + _STALL_SECONDS
        ]
        free_bytes = self._get_free_bytes(request, active_batches)
        if free_bytes is None:
            return False
        # Requests of one priority take turns, so that the channels of an image arrive together,
        # and a large read does not hold up a small one. Bulk transfers are read in order.
        takes_turns = request.priority < Priority.BULK
        wire_bytes = self._take_chunks(request, free_bytes / (len(queue) if takes_turns else 1))
        if not request.queued:
            queue.popleft()
        elif takes_turns:
            queue.rotate(-1)
        if wire_bytes:
            self._batches.append(batch := self._create_batch(request, wire_bytes))
            run_in_background(partial(self._run_batch, batch))
        return True

    def _get_free_bytes(self, request: ChunkRequest, batches: list[ChunkBatch]) -> float | None:
        """Return the room that `batches` leave in the request's window, or None if it must wait."""
        is_foreground = request.priority < Priority.PREFETCH
        queue_seconds = FOREGROUND_QUEUE_SECONDS if is_foreground else BACKGROUND_QUEUE_SECONDS
        window = self.throughput.get_window(queue_seconds, request.source.server_seconds)
        sizes = [nbytes for batch in batches for nbytes in batch.wire_bytes.values()]
        backlog = self.throughput.estimate_backlog(sum(sizes), max(sizes, default=0))
        decoded_bytes = sum(len(b.waiters) * b.request.source.chunk_bytes for b in batches)
        round_trip_seconds = self.throughput.round_trip.seconds
        max_decoded_bytes = _BASE_DECODED_BYTES + _DECODED_BYTES_PER_SECOND * round_trip_seconds
        must_wait = (
            any(batch.request.priority < request.priority for batch in batches)
            or backlog > _REFILL_FRACTION * window
            or decoded_bytes > _REFILL_FRACTION * max_decoded_bytes
        )
        return None if must_wait else window - backlog

    def _take_chunks(self, request: ChunkRequest, max_bytes: float) -> dict[Index, float]:
        """Dequeue about `max_bytes` of chunks that must be fetched, and return their sizes."""
        source, batches = request.source, self._list_batches(request)
        wire_bytes: dict[Index, float] = {}
        while request.queued and max_bytes > 0 and len(wire_bytes) < source.max_batch_length:
            index = request.queued.popleft()
            if (pixels := source.get_cached_chunk(index, request.start_time)) is not None:
                request.on_result(index, pixels)
            elif not _join(batches, request, index):
                wire_bytes[index] = source.estimate_wire_bytes(index)
                max_bytes -= wire_bytes[index]
        return wire_bytes

    def _create_batch(self, request: ChunkRequest, wire_bytes: dict[Index, float]) -> ChunkBatch:
        backlog = sum(sum(batch.wire_bytes.values()) for batch in self._batches)
        transfer_seconds = self.throughput.estimate_max_seconds(backlog + sum(wire_bytes.values()))
        return ChunkBatch(
            request,
            {index: [request] for index in wire_bytes},
            wire_bytes,
            self.throughput.start_transfer(is_idle=not backlog),
            transfer_seconds,
            request.source.get_timeout(len(wire_bytes)) + transfer_seconds,
            # Time in the queue counts towards the timeout if the server was silent meanwhile.
            activity_time=max(request.start_time, self._activity_time),
        )

    def _run_batch(self, batch: ChunkBatch) -> None:
        try:
            batch.request.source.fetch_batch(batch)
        except Exception as error:  # noqa: BLE001 - passed to the request's callback.
            with self._condition:
                self._end_batch(batch, error)

    def _end_batch(self, batch: ChunkBatch, error: Exception | None = None) -> None:
        """Fail the undelivered chunks. Requests that only joined the batch try for themselves."""
        if batch not in self._batches:
            return
        self._batches.remove(batch)
        waiters, batch.waiters = batch.waiters, {}
        for index, requests in waiters.items():
            for request in requests:
                if request.is_cancelled:
                    continue
                if error and request is batch.request:
                    request.on_result(index, error)
                else:
                    request.queued.append(index)
                    self._enqueue_request(request)
        self._wake_dispatcher()


def _join(batches: list[ChunkBatch], request: ChunkRequest, index: Index) -> bool:
    """Make `request` wait for a chunk if one of `batches` fetches it; return whether one does."""
    for batch in batches:
        if index in batch.waiters:
            batch.waiters[index].append(request)
            return True
    return False
