"""Polling the residency and upload state of the visible tensors, and rendering their thumbnails."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtGui import QImage

from napari_biotensor.client.api import Client
from napari_biotensor.client.tensor_info import TensorInfo, UploadStatus, describe_tensor
from napari_biotensor.gui.controllers.link_opening import get_poll_interval
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.thumbnail import render_thumbnail
from napari_biotensor.local_server import get_local_server

RESIDENCY_POLL_INTERVAL_SECONDS = 10.0
# At most one status request starts in each interval.
_REQUEST_INTERVAL_MS = 50
_MAX_PENDING_REQUESTS = 4
# Limits on the bytes that the server decodes for one thumbnail: for any row, and the selected row.
_MAX_THUMBNAIL_DECODE_BYTES = 64 * 2**20
_MAX_PREVIEW_DECODE_BYTES = 512 * 2**20
_MAX_CACHED_THUMBNAILS = 200


@dataclass
class TensorStatus:
    """The latest poll result for one tensor, and the schedule of its next poll."""

    # Whether the tensor is on this process's bundled server.
    is_bundled: bool = False
    # None before the first response, and after a failed request.
    info: TensorInfo | None = None
    upload_status: UploadStatus | None = None
    # True once the tensor is known to have no pending upload.
    is_upload_final: bool = False
    # A value of `time.monotonic()`.
    next_poll_time: float = 0.0
    upload_poll_interval: float = 0.0
    # The highest decode limit with which a thumbnail was requested, by `content_version`.
    attempted_decode_bytes: dict[bytes | None, int] = field(default_factory=dict)

    @property
    def is_resident(self) -> bool | None:
        return self.info.is_resident if self.info else None


class StatusPoller(QObject):
    """Keeps the status and the thumbnail of each watched tensor up to date."""

    # Emitted with the array id, after a poll or when a thumbnail becomes available.
    changed = Signal(str)

    def __init__(self, runner: TaskRunner, parent: QObject) -> None:
        super().__init__(parent)
        self._runner = runner
        self._client: Client | None = None
        # The watched tensors, by array id.
        self._statuses: dict[str, TensorStatus] = {}
        self._selected_id = ""
        self._thumbnails: LRUCache[object, QImage] = LRUCache(_MAX_CACHED_THUMBNAILS)
        self._timer = QTimer(self, interval=_REQUEST_INTERVAL_MS)
        self._timer.timeout.connect(self._start_requests)

    def get_status(self, array_id: str) -> TensorStatus:
        """Return the tensor's status, which is empty if the tensor is not watched."""
        return self._statuses.get(array_id) or TensorStatus()

    def get_thumbnail(self, array_id: str) -> QImage | None:
        """Return the cached thumbnail of the tensor's current content, if there is one."""
        info = self.get_status(array_id).info
        return self._thumbnails.get((info.link, info.content_version)) if info else None

    def watch_tensors(
        self, client: Client | None, visible_ids: Sequence[str], selected_id: str = ""
    ) -> None:
        """Poll `selected_id` and `visible_ids`, and discard the status of all other tensors."""
        reusable_statuses = self._statuses if client is self._client else {}
        array_ids = filter(None, [selected_id, *visible_ids]) if client else ()
        is_bundled = bool(client and get_local_server().owns_link(client.connection.link))
        statuses = {
            array_id: reusable_statuses.get(array_id) or TensorStatus(is_bundled)
            for array_id in array_ids
        }
        for array_id, status in self._statuses.items():
            if statuses.get(array_id) is not status:
                self._runner.discard_request((self, array_id))
        self._client = client
        self._statuses = statuses
        self._selected_id = selected_id
        if not statuses:
            self._timer.stop()
        elif not self._timer.isActive():
            self._timer.start()

    def invalidate_upload_statuses(self) -> None:
        """Poll finished uploads again, which a catalog change may have discarded or restarted."""
        for status in self._statuses.values():
            if status.upload_status is not None:
                status.is_upload_final = False
                status.next_poll_time = 0.0

    def _start_requests(self) -> None:
        assert self._client
        self._request_next_status(self._client)
        if self not in self._runner:
            self._request_next_thumbnail(self._client)

    def _request_next_status(self, client: Client) -> None:
        idle_ids = [array_id for array_id in self._statuses if (self, array_id) not in self._runner]
        pending_count = len(self._statuses) - len(idle_ids)
        if not idle_ids or pending_count >= _MAX_PENDING_REQUESTS:
            return
        array_id = min(idle_ids, key=lambda array_id: self._statuses[array_id].next_poll_time)
        status = self._statuses[array_id]
        if status.next_poll_time > time.monotonic():
            return
        fields = ["is_resident"] if status.is_upload_final else ["is_resident", "upload_status"]
        self._runner.run_request(
            (self, array_id),
            partial(describe_tensor, client.connection, array_id, fields),
            partial(self._update_status, array_id),
            lambda _: self._update_status(array_id, None),
        )

    def _update_status(self, array_id: str, info: TensorInfo | None) -> None:
        status = self._statuses[array_id]
        status.info = info
        interval = RESIDENCY_POLL_INTERVAL_SECONDS
        if info and not status.is_upload_final:
            has_progressed = info.upload_status != status.upload_status
            status.upload_status = info.upload_status
            status.is_upload_final = not info.upload_status or info.upload_status.state != "PENDING"
            if not status.is_upload_final:
                interval = get_poll_interval(status.upload_poll_interval, has_progressed)
                status.upload_poll_interval = interval
        status.next_poll_time = time.monotonic() + interval
        self.changed.emit(array_id)

    def _request_next_thumbnail(self, client: Client) -> None:
        for array_id, status in self._statuses.items():
            info = status.info
            is_complete = status.upload_status is None or status.upload_status.state == "READY"
            if not (info and status.is_resident and is_complete) or self.get_thumbnail(array_id):
                continue
            is_selected = array_id == self._selected_id
            max_bytes = _MAX_PREVIEW_DECODE_BYTES if is_selected else _MAX_THUMBNAIL_DECODE_BYTES
            if status.attempted_decode_bytes.get(info.content_version, -math.inf) < max_bytes:
                status.attempted_decode_bytes = {info.content_version: max_bytes}
                self._runner.run_request(
                    self,
                    partial(_fetch_thumbnail, client, array_id, max_bytes),
                    partial(self._store_thumbnail, array_id, (info.link, info.content_version)),
                    format_error,
                )
                return

    def _store_thumbnail(self, array_id: str, cache_key: object, thumbnail: QImage | None) -> None:
        if thumbnail:
            self._thumbnails[cache_key] = thumbnail
            self.changed.emit(array_id)


def _fetch_thumbnail(client: Client, array_id: str, max_decode_bytes: int) -> QImage | None:
    pixels = render_thumbnail(client, client.describe(array_id, metadata=True), max_decode_bytes)
    if pixels is None:
        return None
    height, width, _ = pixels.shape
    return QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
