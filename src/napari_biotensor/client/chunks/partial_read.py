"""A read that never waits: its array is filled in as the chunks arrive."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from napari_biotensor.client.chunks.fetcher import ChunkFetcher
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import ChunkRequest, Priority
from napari_biotensor.core.grid import Box, Index, Pixels, make_full_box
from napari_biotensor.core.ranges import ChunkBoxes
from napari_biotensor.errors import ReadError
from napari_biotensor.system.thread_pool import run_in_background

# The limit on the bytes that one call copies, and on the size of a read that is planned at once.
_MAX_STEP_BYTES = 48 * 2**20
_MIN_RETRY_DELAY = 1.0
_MAX_RETRY_DELAY = 8.0


class PartialRead:
    """The pixels of `reader` at `ranges`. Those in `missing_boxes` are not data.

    One thread owns it. Any thread calls `on_progress` when `apply_results` has something to do.
    """

    def __init__(
        self, reader: LevelReader, ranges: Sequence[range], on_progress: Callable[[], None]
    ) -> None:
        self.reader = reader
        self.ranges = tuple(ranges)
        self.pixels: Pixels = np.zeros([len(indices) for indices in ranges], reader.dtype)
        # The last error of each missing chunk that has failed.
        self.errors: dict[Index, Exception] = {}
        self._on_progress = on_progress
        self._fetcher: ChunkFetcher | None = None
        self._plan: Future[tuple[ChunkFetcher, ChunkBoxes]] | None = None
        # Until the grid is known, the entire array counts as one chunk.
        full_box = make_full_box(self.pixels.shape)
        self._missing: ChunkBoxes = {(): (full_box, full_box)}
        self._chunk_count = 1
        self._priority = Priority.VISIBLE
        self._center: Mapping[int, float] = {}
        self._started_indices: set[Index] = set()
        self._requests: list[ChunkRequest] = []
        self._results: deque[tuple[Index, Pixels | Exception]] = deque()
        # The failed chunks that have not been requested again.
        self._retry_indices: list[Index] = []
        self._retry_time = self._retry_delay = 0.0
        if reader.is_planned and self.pixels.nbytes <= _MAX_STEP_BYTES:
            self._apply_plan(*reader.choose_fetcher(ranges))
            self._copy_cached_chunks()

    @property
    def is_complete(self) -> bool:
        return not self._missing

    @property
    def is_started(self) -> bool:
        return self._started_indices.issuperset(self._missing)

    @property
    def has_stopped(self) -> bool:
        """Whether every chunk has arrived, or has failed and waits for its retry."""
        return len(self._retry_indices) == len(self._missing)

    @property
    def missing_count(self) -> int:
        return len(self._missing)

    @property
    def missing_boxes(self) -> list[Box]:
        return [output_box for _, output_box in self._missing.values()]

    @property
    def completed_fraction(self) -> float:
        return 1 - len(self._missing) / self._chunk_count

    def estimate_seconds(self) -> float:
        """Return the time that the missing chunks need, apart from the round trip."""
        return self._fetcher.estimate_seconds(len(self._missing)) if self._fetcher else math.inf

    def start_requests(
        self,
        priority: Priority,
        center: Mapping[int, float] | None = None,
        max_count: int | None = None,
    ) -> None:
        """Request up to `max_count` of the missing chunks that have not been requested.

        They are ordered by their distance from `center`: by axis, a fraction of the level's size.
        """
        self._priority, self._center = priority, center or {}
        indices = self._sort_indices(self._missing.keys() - self._started_indices)[:max_count]
        self._started_indices.update(indices)
        self._request_chunks(indices)

    def apply_results(self) -> None:
        """Copy the chunks that have arrived, and retry failed ones."""
        if self._plan and self._plan.done():
            self._finish_plan(self._plan)
        copied_bytes = 0
        while self._results and copied_bytes < _MAX_STEP_BYTES:
            index, result = self._results.popleft()
            if isinstance(result, Exception):
                self._record_error(index, result)
            else:
                self._copy_chunk(index, result)
                copied_bytes += result.nbytes
        if self._results:
            self._on_progress()
        if time.monotonic() >= self._retry_time:
            self.retry_failed_chunks()

    def retry_failed_chunks(self) -> None:
        indices, self._retry_indices = self._retry_indices, []
        # A damaged chunk fails its entire batch, so each gets a request of its own.
        if any(isinstance(self.errors[index], ReadError) for index in indices):
            for index in indices:
                self._request_chunks([index])
        else:
            self._request_chunks(self._sort_indices(indices))

    def cancel(self) -> None:
        """Drop the requests. The read must not be used afterwards."""
        if self._fetcher:
            for request in self._requests:
                self._fetcher.scheduler.cancel_request(request)

    def _apply_plan(self, fetcher: ChunkFetcher, boxes: ChunkBoxes) -> None:
        self._fetcher, self._missing, self._chunk_count = fetcher, boxes, len(boxes)

    def _finish_plan(self, plan: Future[tuple[ChunkFetcher, ChunkBoxes]]) -> None:
        self._plan = None
        if isinstance(error := plan.exception(), Exception):
            self._record_error((), error)
        else:
            self.errors.clear()
            self._apply_plan(*plan.result())
            self._started_indices.clear()
            self.start_requests(self._priority, self._center)

    def _copy_cached_chunks(self) -> None:
        assert self._fetcher
        for index, chunk in self._fetcher.get_consistent_chunks(self._missing).items():
            self._copy_chunk(index, chunk)

    def _copy_chunk(self, index: Index, chunk: Pixels) -> None:
        chunk_box, output_box = self._missing.pop(index)
        self.pixels[output_box] = chunk[chunk_box]
        self.errors.pop(index, None)

    def _record_error(self, index: Index, error: Exception) -> None:
        if not self._retry_indices:
            self._retry_delay = min(max(2 * self._retry_delay, _MIN_RETRY_DELAY), _MAX_RETRY_DELAY)
            self._retry_time = time.monotonic() + self._retry_delay
        self.errors[index] = error
        self._retry_indices.append(index)

    def _sort_indices(self, indices: Iterable[Index]) -> list[Index]:
        if self._fetcher is None:
            return list(indices)
        chunk_shape, shape = self._fetcher.chunk_shape, self.reader.shape

        def get_squared_distance(index: Index) -> float:
            return sum(
                ((index[axis] + 0.5) * chunk_shape[axis] - fraction * shape[axis]) ** 2
                for axis, fraction in self._center.items()
            )

        return sorted(sorted(indices), key=get_squared_distance)

    def _request_chunks(self, indices: list[Index]) -> None:
        if not indices:
            return
        if self._fetcher is None:
            self._plan = run_in_background(lambda: self.reader.choose_fetcher(self.ranges))
            self._plan.add_done_callback(lambda _: self._on_progress())
            return
        request = ChunkRequest(self._fetcher, self._priority, deque(indices), self._receive_result)
        self._requests.append(request)
        self._fetcher.scheduler.submit_request(request)

    def _receive_result(self, index: Index, result: Pixels | Exception) -> None:
        self._results.append((index, result))
        self._on_progress()
