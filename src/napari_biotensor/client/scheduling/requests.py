"""What the scheduler handles: a caller's request for chunks, and the batches that fetch them."""

import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from typing import Protocol

from napari_biotensor.client.scheduling.throughput import TransferStart
from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.system.cancellation import CancellationToken

# Receives a chunk's pixels or its error, in any thread. It must return at once.
ResultCallback = Callable[[Index, Pixels | Exception], None]


class Priority(IntEnum):
    """The purpose of a request. A lower value goes first."""

    VISIBLE = 0
    READ = 1
    PREFETCH = 2
    BULK = 3


class ChunkSource(Protocol):
    """One chunk grid of one version of a level."""

    # Equal for sources whose chunks are interchangeable.
    key: Hashable
    # The decoded size of a chunk.
    chunk_bytes: int
    chunks_per_stream: int
    max_batch_length: int
    # The time that the server recently took to produce its first chunk.
    server_seconds: float

    def get_cached_chunk(self, index: Index, request_time: float) -> Pixels | None:
        """Return the chunk if it is in memory, and valid for a request made at that time."""

    def estimate_wire_bytes(self, index: Index) -> float: ...

    def get_timeout(self, chunk_count: int) -> float:
        """Return the seconds for which the server may be silent about that many chunks."""

    def make_timeout_error(self) -> Exception: ...

    def fetch_batch(self, batch: "ChunkBatch") -> None:
        """Pass every chunk of `batch` to the scheduler's `deliver_chunk`, or raise."""


@dataclass(eq=False)
class ChunkRequest:
    """A caller's interest in chunks. `queued` has those that no batch contains yet, in order."""

    source: ChunkSource
    priority: Priority
    queued: deque[Index]
    on_result: ResultCallback = lambda index, result: None
    start_time: float = field(default_factory=time.perf_counter)
    is_cancelled: bool = False


@dataclass(eq=False)
class ChunkBatch:
    """Chunks of `request` that one thread fetches. Other requests can wait for them too."""

    request: ChunkRequest
    # The requests that wait for each chunk that has not been delivered.
    waiters: dict[Index, list[ChunkRequest]]
    # The estimated size of each chunk that has not arrived.
    wire_bytes: dict[Index, float]
    start: TransferStart
    # The time for which this batch's data can be behind other data on the connection.
    transfer_seconds: float
    timeout: float
    # The time of the last message, and that of the last chunk.
    activity_time: float
    progress_time: float = field(default_factory=time.perf_counter)
    cancellation: CancellationToken = field(default_factory=CancellationToken)

    @property
    def stream_count(self) -> int:
        return -(-len(self.waiters) // self.request.source.chunks_per_stream)

    @property
    def is_needed(self) -> bool:
        return any(not request.is_cancelled for request in chain(*self.waiters.values()))
