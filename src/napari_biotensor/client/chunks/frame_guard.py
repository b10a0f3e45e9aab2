"""Refuses reads of the frames that a running acquisition has not written yet."""

from threading import Lock

from napari_biotensor.client.tensor_info import (
    TensorInfo,
    describe_tensor,
    make_content_changed_error,
)
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core.frames import wait_for_writer
from napari_biotensor.errors import ReadError


class FrameGuard:
    """Distinguishes the unwritten chunks of one snapshot from blank ones, which Zarr omits too."""

    def __init__(self, connection: Connection, info: TensorInfo) -> None:
        self._connection = connection
        self._info = info
        frames = info.frames
        # The first frame that may be unwritten, or None once the writer is known to have stopped.
        self._first_pending = frames.complete_count if frames and frames.write_timeout else None
        self._lock = Lock()

    def check_frame(self, frame: int) -> None:
        """Raise unless `frame` is complete. A short `write_timeout` is waited for."""
        if (count := self._first_pending) is None or frame < count:
            return
        with self._lock:
            if self._first_pending is None:
                return
            if not wait_for_writer(self._fetch_write_timeout):
                raise ReadError(
                    f"Frame {frame} of {self._info.array_id!r} is not completely written yet. "
                    f"Use its first {count} frames, or open it again when the acquisition ends.",
                    "incomplete_frame",
                )
            self._first_pending = None

    def _fetch_write_timeout(self) -> float:
        info = self._info
        current = describe_tensor(self._connection, info.array_id, [], known_snapshot=info.snapshot)
        if current.snapshot != info.snapshot or not current.frames:
            raise make_content_changed_error(info)
        return current.frames.write_timeout
