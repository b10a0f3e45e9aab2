"""Process the runs of a request in parallel, and yield their results in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import partial
from itertools import islice
from typing import TypeVar

from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.server.chunks.reader import ChunkReader
from napari_biotensor.server.chunks.request import CORE_COUNT, LevelRequest, Run
from napari_biotensor.system.thread_pool import DaemonThreadPool

T = TypeVar("T")

_MAX_RUN_BYTES = 4 * 2**20
_CONCURRENT_RUNS_PER_STREAM = CORE_COUNT + 1
# More threads than one stream uses, so that a stream of slow chunks cannot block the others.
_READ_THREAD_COUNT = 32
# With more streams than this, runs are shortened so that memory use does not grow.
_MAX_FULL_SIZE_STREAMS = 4
_POLL_INTERVAL = 0.2


class ChunkStreamer:
    """The thread pool in which `reader` reads chunks."""

    def __init__(self, reader: ChunkReader) -> None:
        self.reader = reader
        self._read_pool = DaemonThreadPool("read", _READ_THREAD_COUNT)
        self._active_request_ids: set[int] = set()

    def stream_runs(
        self,
        request: LevelRequest,
        process_run: Callable[[Run], T],
        is_cancelled: Callable[[], bool],
    ) -> Iterator[T | None]:
        """Yield `process_run(run)` for each run, and None while a computation advances."""
        stream_count = len(self._active_request_ids) + 1
        byte_budget = _MAX_FULL_SIZE_STREAMS * _MAX_RUN_BYTES // stream_count
        runs = request.split_into_runs(min(byte_budget, _MAX_RUN_BYTES))
        process_run = partial(_process_run, process_run)
        # This thread processes the first run, except of a computed level, where that could delay
        # the detection of a cancellation.
        inline_runs = [] if request.level.is_derived else [runs.pop(0)]
        # Advancing this generator submits the next run.
        submissions = (self._read_pool.submit(process_run, run) for run in runs)
        futures = deque(islice(submissions, _CONCURRENT_RUNS_PER_STREAM - len(inline_runs)))
        self._active_request_ids.add(id(request))
        try:
            for run in inline_runs:
                result = process_run(run)
                futures.extend(islice(submissions, 1))
                yield result
            while futures:
                while not futures[0].done():
                    if is_cancelled():
                        return
                    step_count = self.reader.step_count
                    is_pending = bool(wait([futures[0]], _POLL_INTERVAL).not_done)
                    is_advancing = self.reader.step_count != step_count
                    if is_pending and is_advancing and request.level.is_derived:
                        yield None
                futures.extend(islice(submissions, 1))
                yield futures.popleft().result()
        finally:
            request.cancel_event.set()
            for future in futures:
                future.cancel()
            self._active_request_ids.remove(id(request))

    def close(self) -> None:
        self._read_pool.shutdown(cancel_futures=True)


def _process_run(process_run: Callable[[Run], T], run: Run) -> T:
    with translate_read_errors("A chunk"):
        return process_run(run)
