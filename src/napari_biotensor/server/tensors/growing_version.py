"""The version of a tensor that grows, whose snapshots stay valid while frames are added.

A snapshot records how many frames were complete, and a file of one of those must not be newer
than it. A snapshot can be renewed, which keeps its lineage as long as no complete frame changes.
"""

import hashlib
import math
import os
import time
from bisect import bisect_right
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from napari_biotensor.core.frames import LIVE_INTERVAL, FrameStatus
from napari_biotensor.formats.model import FrameFiles, Tensor
from napari_biotensor.server.tensors import file_times
from napari_biotensor.server.tensors.content_version import (
    FileVersion,
    make_stale_error,
)
from napari_biotensor.system.disk_cache import DiskCache

_PREFIX = b"frames:"
# A change that belongs to no frame is a rewrite, unless a frame follows within this time.
_GRACE_INTERVAL_NS = 2 * 10**9


class _Snapshot(NamedTuple):
    layout_key: str
    # The signature of the header files, which changes when an array is resized.
    header_key: str
    lineage: str
    # The time of the lineage's first snapshot, and of this one.
    origin_time_ns: int
    time_ns: int
    frame_count: int
    complete_count: int
    final_count: int

    def to_token(self) -> bytes:
        return _PREFIX + ":".join(map(str, self)).encode()


@lru_cache(256)
def _parse_snapshot(token: bytes) -> _Snapshot | None:
    fields = token.removeprefix(_PREFIX).decode(errors="replace").split(":")
    if not token.startswith(_PREFIX) or len(fields) != len(_Snapshot._fields):
        return None
    layout_key, header_key, lineage, *numbers = fields
    if not all(number.isdecimal() and len(number) < 20 for number in numbers):
        return None
    return _Snapshot(layout_key, header_key, lineage, *map(int, numbers))


class FrameHistory:
    """When the frames of one tensor became final. It outlives the reopening of the tensor."""

    def __init__(self) -> None:
        # The latest change time of a file whose frame was already final.
        self.rewrite_time_ns = 0
        self._lock = Lock()
        # Ascending numbers of final frames, and the time of each.
        self._counts: list[int] = []
        self._times_ns: list[int] = []

    @property
    def has_grown(self) -> bool:
        return len(self._counts) > 1

    @property
    def first_time_ns(self) -> float:
        return next(iter(self._times_ns), math.inf)

    def add_checkpoint(self, final_count: int, time_ns: int, *, is_current: bool) -> None:
        """Record the final frames at a time. If `is_current`, any others no longer are final."""
        with self._lock:
            index = bisect_right(self._counts, final_count)
            if is_current:
                del self._counts[index:], self._times_ns[index:]
            if not self._counts or final_count > self._counts[-1]:
                self._counts.append(final_count)
                self._times_ns.append(time_ns)

    def record_change(self, frame: int, time_ns: int) -> None:
        with self._lock:
            index = bisect_right(self._counts, frame)
            if index < len(self._counts) and time_ns > self._times_ns[index]:
                self.rewrite_time_ns = max(self.rewrite_time_ns, time_ns)


class GrowingVersion(FileVersion):
    """A `FileVersion` whose snapshots allow growth. Its `content_version` changes as usual."""

    has_unchecked_frames = True

    def __init__(
        self,
        tensor: Tensor,
        header_signature: str,
        time_cache: DiskCache,
        history: FrameHistory,
        prefix: str,
    ) -> None:
        assert tensor.frames
        self._frames: FrameFiles = tensor.frames
        self._frame_count = tensor.shape[0]
        self._history = history
        self._get_layout_key = lru_cache(8)(self._frames.get_layout_key)
        # The latest change time of a file of any frame.
        self._frame_time_ns = 0
        self._has_new_listing = False
        # The result of `count_frames` for a store that is not live, and its latest change time.
        self._idle_counts = (0, 0), -1
        prefix += self._frames.listing_key
        super().__init__(
            tensor.header_files, header_signature, tensor.data_paths, time_cache, None, prefix
        )

    def refresh_headers(self) -> None:
        self._has_new_listing |= self._frames.is_outdated()

    def should_reopen(self) -> bool:
        return self._has_new_listing or self.is_superseded()

    def take_snapshot(self, token: bytes | None) -> bytes:
        return self._take_snapshot().to_token()

    def renew_snapshot(self, snapshot: bytes) -> bytes:
        if (known := _parse_snapshot(snapshot)) is None:
            return self.take_snapshot(None)
        if self._has_same_frames(known):
            self._history.add_checkpoint(known.final_count, known.time_ns, is_current=False)
        current = self._take_snapshot()
        if not self._has_same_frames(known) or current.final_count < known.final_count:
            return current.to_token()
        if self._has_grown_since(known, current.complete_count):
            renewed = current._replace(lineage=known.lineage, origin_time_ns=known.origin_time_ns)
            return renewed.to_token()
        has_changed = (
            current.header_key != known.header_key or self._max_change_time_ns > known.time_ns
        )
        is_settled = time.time_ns() - self._get_last_change_time() > _GRACE_INTERVAL_NS
        return current.to_token() if has_changed and is_settled else snapshot

    def get_frame_count(self, token: bytes) -> int | None:
        snapshot = _parse_snapshot(token)
        return snapshot.frame_count if snapshot else None

    def get_frame_status(self, snapshot: bytes) -> FrameStatus | None:
        fields = _parse_snapshot(snapshot)
        assert fields
        count, write_timeout = fields.complete_count, 0.0
        if count < fields.frame_count:
            write_timeout = max(0.0, self._frames.get_write_deadline(count) - time.time())
        is_live, lineage = bool(write_timeout) or self._is_live(), fields.lineage.encode()
        return FrameStatus(count, is_live, fields.final_count, lineage, write_timeout)

    def is_current(self, token: bytes) -> bool:
        snapshot = _parse_snapshot(token)
        return self._has_same_frames(snapshot) if snapshot else super().is_current(token)

    def prepare_read(self, token: bytes) -> None:
        if snapshot := _parse_snapshot(token):
            file_times.wait_for_later_timestamps(snapshot.time_ns)
        else:
            super().prepare_read(token)

    def _get_stamp_prefix(self) -> bytes:
        return self._get_layout_key(0).encode()

    def _get_traversal_timeout(self) -> float:
        # The time from a frame to its display must not grow with the number of files.
        return (
            0.0
            if self._history.has_grown or self._frames.listing_key
            else super()._get_traversal_timeout()
        )

    def _record_change(self, path: str, change_time_ns: int) -> None:
        # The time of a missing file is that of its directory, which all frames may share.
        is_relevant = change_time_ns > min(self._frame_time_ns, self._history.first_time_ns)
        if (
            is_relevant
            and (frame := self._frames.find_frame(path)) is not None
            and os.path.lexists(path)
        ):
            self._frame_time_ns = max(self._frame_time_ns, change_time_ns)
            self._history.record_change(frame, change_time_ns)

    def _verify_files(self, token: bytes, change_times_ns: dict[str, int]) -> None:
        if (snapshot := _parse_snapshot(token)) is None:
            return
        for path, change_time_ns in change_times_ns.items():
            if change_time_ns <= snapshot.time_ns:
                continue
            if os.path.lexists(path):
                # Only a file with several frames changes without changing its complete ones.
                frame = self._frames.find_frame(path) or 0
                is_valid = snapshot.final_count <= frame < snapshot.complete_count
            else:  # Either it has been deleted, or another file has been added beside it.
                is_valid = snapshot.time_ns > snapshot.origin_time_ns or self._has_grown_since(
                    snapshot, self._count_frames()[0]
                )
            if not is_valid:
                raise make_stale_error()

    def _has_same_frames(self, snapshot: _Snapshot) -> bool:
        return (
            0 < snapshot.frame_count <= self._frame_count
            and snapshot.layout_key == self._get_layout_key(snapshot.frame_count)
            and self._history.rewrite_time_ns <= snapshot.origin_time_ns
            and all(map(os.path.exists, self._header_files))
        )

    def _has_grown_since(self, snapshot: _Snapshot, complete_count: int) -> bool:
        counts = self._frame_count, complete_count
        is_longer = counts != (snapshot.frame_count, snapshot.complete_count)
        return is_longer or self._frame_time_ns > snapshot.time_ns

    def _take_snapshot(self) -> _Snapshot:
        # Counted first, so that no file of a complete frame is newer than the snapshot.
        self.get_token()
        complete_count, final_count = self._count_frames()
        time_ns = self._parse_token_time(super().take_snapshot(self.get_token()))
        self._history.add_checkpoint(final_count, time_ns, is_current=True)
        header_key = hashlib.blake2b(self._signature, digest_size=6).hexdigest()
        layout_key, lineage = self._get_layout_key(self._frame_count), f"{header_key}{time_ns:x}"
        counts = self._frame_count, complete_count, final_count
        return _Snapshot(layout_key, header_key, lineage, time_ns, time_ns, *counts)

    def _count_frames(self) -> tuple[int, int]:
        counts, change_time_ns = self._idle_counts
        if change_time_ns != self._max_change_time_ns:
            change_time_ns = -1 if self._is_live() else self._max_change_time_ns
            self._idle_counts = (counts := self._frames.count_frames()), change_time_ns
        return counts

    def _get_last_change_time(self) -> int:
        paths = *self._header_files, *self._data_paths[-1:]
        return max(self._max_change_time_ns, *map(file_times.get_change_time, paths))

    def _is_live(self) -> bool:
        return time.time_ns() - self._get_last_change_time() < LIVE_INTERVAL * 10**9
