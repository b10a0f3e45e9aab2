"""Indexing in worker processes during a long scan, because parsing headers holds the GIL."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from functools import partial
from itertools import islice

from napari_biotensor.formats.registry import FileFormat
from napari_biotensor.server.discovery import indexing
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.discovery.walker import SourceCandidate
from napari_biotensor.server.workers.pool import PARALLEL_WORKER_COUNT, TimeLimits
from napari_biotensor.system.thread_pool import DaemonThreadPool, run_in_background

# Starting the workers takes as long as reading several hundred headers.
MIN_SINGLE_FILE_COUNT = 200
_BATCH_SIZE = 64
_BATCH_LIMITS = TimeLimits(stalled=3.0, total=300.0)
# A file that takes longer is postponed to the end of the scan, so that it delays no other.
_POSTPONE_TIMEOUT = 1.0
# With this many slow files in a directory, the others may be members of the same dataset.
_MAX_SLOW_SIBLINGS = 2

_RecordsByPath = dict[str, SourceRecord]


class ParallelIndexer:
    """Indexes the candidates of one scan before the scanner reaches them.

    Workers are used only after `MIN_SINGLE_FILE_COUNT` consecutive single-file datasets. They
    would read a multi-file dataset again for each of its files.
    """

    def __init__(self, indexer: IsolatedIndexer, roots: Sequence[ServedRoot]) -> None:
        self._indexer = indexer
        self._roots = roots
        self._consecutive_single_file_count = 0
        self._prefetched_records: _RecordsByPath = {}
        # By directory and format, then by path.
        self._slow_futures: dict[tuple[str, FileFormat], dict[str, Future[SourceRecord]]]
        self._slow_futures = defaultdict(dict)

    def prefetch_candidates(
        self, candidates: Iterator[SourceCandidate], is_new: Callable[[str], bool]
    ) -> Iterator[SourceCandidate]:
        """Yield `candidates` in order, while workers index those whose path `is_new`."""
        pending_batches: deque[tuple[list[SourceCandidate], Future[_RecordsByPath]]] = deque()
        thread_pool = DaemonThreadPool("indexer", PARALLEL_WORKER_COUNT)
        run_batch = partial(self._indexer.workers.run_call, _BATCH_LIMITS, _index_batch)
        try:
            while True:
                while self._should_prefetch() and len(pending_batches) < 2 * PARALLEL_WORKER_COUNT:
                    batch = list(islice(candidates, _BATCH_SIZE))
                    if not batch:
                        break
                    new_files = [
                        (file_format, path) for path, file_format, _ in batch if is_new(path)
                    ]
                    future = thread_pool.submit(run_batch, new_files, self._roots)
                    pending_batches.append((batch, future))
                if pending_batches:
                    batch, future = pending_batches.popleft()
                    # The files of a failed batch are indexed one by one, which finds the cause.
                    self._prefetched_records = {} if future.exception() else future.result()
                    yield from batch
                elif candidate := next(candidates, None):
                    yield candidate
                else:
                    return
        finally:
            thread_pool.shutdown(wait=False, cancel_futures=True)

    def index_source(
        self, file_format: FileFormat, path: str, *, can_postpone: bool
    ) -> SourceRecord | None:
        """Return the record of `path`, or None if the caller should ask again at the end."""
        record = self._prefetched_records.pop(path, None)
        record = record or self._index_now(file_format, path, can_postpone=can_postpone)
        if record and record.members:
            self._consecutive_single_file_count = 0
        elif record:
            self._consecutive_single_file_count += 1
        return record

    def iter_postponed(self, postponed: Sequence[SourceCandidate]) -> Iterator[SourceCandidate]:
        """Yield the candidates that workers are indexing as they finish, and then the others."""
        futures_by_path = {
            path: future for group in self._slow_futures.values() for path, future in group.items()
        }
        started = {futures_by_path[c[0]]: c for c in postponed if c[0] in futures_by_path}
        yield from map(started.__getitem__, as_completed(started))
        yield from (candidate for candidate in postponed if candidate[0] not in futures_by_path)

    def _index_now(
        self, file_format: FileFormat, path: str, *, can_postpone: bool
    ) -> SourceRecord | None:
        slow_futures = self._slow_futures[os.path.dirname(path), file_format]
        if can_postpone and len(slow_futures) >= _MAX_SLOW_SIBLINGS:
            return None
        if path not in slow_futures:
            arguments = file_format, path, self._roots
            if record := self._indexer.index_in_process(*arguments, recall=False):
                return record
            slow_futures[path] = run_in_background(
                partial(self._indexer.index_in_worker, *arguments, recall=False)
            )
        if can_postpone and wait([slow_futures[path]], _POSTPONE_TIMEOUT).not_done:
            return None
        return slow_futures.pop(path).result()

    def _should_prefetch(self) -> bool:
        return (
            PARALLEL_WORKER_COUNT > 1
            and self._consecutive_single_file_count >= MIN_SINGLE_FILE_COUNT
        )


def _index_batch(
    files: list[tuple[FileFormat, str]], roots: Sequence[ServedRoot]
) -> _RecordsByPath:
    """Index `files` in order, and stop after the first multi-file dataset."""
    records = {}
    for file_format, path in files:
        records[path] = indexing.index_source(file_format, path, roots)
        if records[path].members:
            break
    return records
