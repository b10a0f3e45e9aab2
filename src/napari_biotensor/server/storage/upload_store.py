"""The lifecycle of uploads: PENDING, then READY or DISCARDED. Each is an OME-Zarr store."""

import math
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from threading import Condition
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from napari_biotensor.core import grid
from napari_biotensor.core.checksum import compute_checksum
from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.errors import InvalidRequestError, NotFoundError, UploadError
from napari_biotensor.formats.error_translation import translate_write_errors
from napari_biotensor.formats.feature_files import write_feature_file
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.array_ids import (
    get_image_id,
    get_source_id,
    is_attachment_id,
    is_label_set_id,
)
from napari_biotensor.protocol.flight_errors import UPLOAD_DISCARDED, UPLOAD_SEALED
from napari_biotensor.protocol.upload_names import fold_array_id
from napari_biotensor.server.storage import label_versions
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.scratch_scope import ScratchScope
from napari_biotensor.server.storage.upload_database import (
    DISCARDED,
    PENDING,
    READY,
    UploadDatabase,
    UploadRecord,
)
from napari_biotensor.server.storage.upload_tensors import build_layout, open_upload_tensor
from napari_biotensor.server.storage.upload_validation import ValidatedUpload
from napari_biotensor.server.tensors.content_version import make_stale_error
from napari_biotensor.server.tensors.served_tensor import ServedTensor
from napari_biotensor.system.json_files import restrict_to_owner

if TYPE_CHECKING:
    from napari_biotensor.formats.writers.ome_zarr import LevelWriter

_MAX_REASON_CHARACTERS = 1000
_MAX_OPEN_TENSORS = 64
_MAX_OPEN_WRITERS = 16


class UploadStore:
    """The uploads in a state directory.

    `on_change` receives the id of each source whose uploads have changed.
    """

    def __init__(
        self,
        state_directory: Path,
        scope: ScratchScope,
        annotations: AnnotationStore,
        on_change: Callable[[str], None],
    ) -> None:
        self.database = UploadDatabase(state_directory)
        self.scope = scope
        restrict_to_owner(self.database.store_directory)
        # By token: the reason of each discard that the database had no space to record.
        self._unrecorded_discards: dict[str, str] = {}
        self._on_change = on_change
        self._annotations = annotations
        self._state_condition = Condition()
        # By token: the number of chunk writes in progress.
        self._active_write_counts: Counter[str] = Counter()
        self._loaded_revision: int | None = None
        self._uploads_by_id: dict[str, UploadRecord] = {}
        self._uploads_by_source: dict[str, list[UploadRecord]] = {}
        self._next_expiry_time = math.inf
        self._get_cached_tensor = lru_cache(_MAX_OPEN_TENSORS)(self._open_tensor)
        self._get_cached_writer = lru_cache(_MAX_OPEN_WRITERS)(self._open_writer)
        for upload in self.database.list_uploads():
            if upload.state == DISCARDED:  # A crash may have interrupted the deletion.
                shutil.rmtree(self.database.get_store_path(upload.token), ignore_errors=True)

    def close(self) -> None:
        self._record_discards()
        self.database.close()

    def refresh_state(self) -> None:
        """Load the changes that other servers have made, and discard expired uploads."""
        if self._loaded_revision != self.database.get_revision():
            self.reload_uploads()
        if self._next_expiry_time <= time.time():
            for upload in list(self._uploads_by_id.values()):
                if upload.state != DISCARDED and (upload.expires_at or math.inf) <= time.time():
                    self._expire_upload(upload)

    def list_all_uploads(self) -> list[UploadRecord]:
        """Return the pending and ready uploads of every source."""
        self.refresh_state()
        return [upload for upload in self._uploads_by_id.values() if upload.state != DISCARDED]

    def find_source_url(self, source_id: str) -> str | None:
        """Return the URL that was stored with the uploads of a source, if it has any."""
        self.refresh_state()
        uploads = self._uploads_by_source.get(source_id)
        return uploads[0].source_url if uploads else None

    def rename_uploads(self, new_ids: Mapping[str, str], source_url: str) -> None:
        """Give each upload in `new_ids` its new id, which must be free."""
        self._record_discards()
        self.database.rename_uploads(new_ids, source_url)
        self.reload_uploads()

    def list_uploads(self, source_id: str) -> list[UploadRecord]:
        """Return the pending and ready uploads of a source."""
        uploads = self._uploads_by_source.get(source_id, ())
        return [upload for upload in uploads if upload.state != DISCARDED]

    def list_ready_uploads(self, source_id: str) -> list[UploadRecord]:
        """Return the ready uploads of a source in catalog order: fields, then label sets."""
        ready_uploads = (upload for upload in self.list_uploads(source_id) if upload.state == READY)
        return sorted(ready_uploads, key=lambda upload: is_label_set_id(upload.array_id))

    def find_tensor(self, array_id: str) -> ServedTensor | None:
        """Return the upload `array_id` in any state, or None if there is no such upload."""
        if not is_attachment_id(array_id):
            return None
        self.refresh_state()
        upload = self._uploads_by_id.get(array_id)
        if upload is None:
            return None
        is_discarded = upload.state == DISCARDED
        return self._get_cached_tensor(array_id, upload.token, is_discarded=is_discarded)

    def create_upload(
        self, validated: ValidatedUpload, source_url: str, existing_ids: Iterable[str]
    ) -> ServedTensor:
        """Create a pending upload. Raise if its id is in `existing_ids` or is another upload's."""
        spec, array_id = validated.spec, validated.array_id
        token = secrets.token_hex(8)
        self.refresh_state()
        self._record_discards()
        storage_id = self.scope.to_storage_id(array_id)
        name_error = UploadError(f"The name {spec.name!r} is taken: choose another.", "name_taken")
        sibling_ids = (other.array_id for other in self.list_uploads(get_source_id(array_id)))
        if fold_array_id(array_id) in map(fold_array_id, [*existing_ids, *sibling_ids]):
            raise name_error
        try:
            with translate_write_errors(_make_storage_error):
                layout = self._create_store(token, validated)
            created_at = time.time()
            expires_at = created_at + validated.ttl_seconds if validated.ttl_seconds else None
            upload = UploadRecord(storage_id, token, source_url, layout, created_at, expires_at)
            self._detach_label_sets(storage_id)
            if not self.database.add_upload(upload):
                raise name_error
        except UploadError:
            shutil.rmtree(self.database.get_store_path(token), ignore_errors=True)
            raise
        self.reload_uploads()
        # A full disk may have kept the annotations of its predecessor.
        self._annotations.forget_tensor(storage_id)
        return self._get_cached_tensor(array_id, token, is_discarded=False)

    def write_chunk(self, array_id: str, version: bytes, index: Index, pixels: Pixels) -> None:
        """Store one chunk. After this returns, the chunk survives a killed process."""
        with self._open_for_writing(array_id, version) as upload:
            box = grid.get_chunk_box(index, upload.layout["chunk_shape"], upload.layout["shape"])
            max_label = int(pixels.max()) if is_label_set_id(array_id) else 0
            self.database.record_chunk(upload.token, index, None, max_label)
            with translate_write_errors(_make_storage_error):
                writer = self._get_cached_writer(upload.token, tuple(upload.layout["dim_labels"]))
                writer[box] = pixels
            self.database.record_chunk(upload.token, index, compute_checksum(pixels))

    def write_features(self, array_id: str, version: bytes, table: pa.Table) -> None:
        """Store or replace the feature table of a pending upload."""
        with (
            self._open_for_writing(array_id, version) as upload,
            translate_write_errors(_make_storage_error),
        ):
            write_feature_file(self.database.get_store_path(upload.token), table)

    def list_checksums(self, array_id: str) -> list[tuple[list[int], int | None]]:
        """Return the grid index and checksum of each recorded chunk of a pending upload."""
        self.refresh_state()
        return self.database.list_checksums(self._require_pending_upload(array_id).token)

    def set_status(
        self, request: wire_pb2.SetUploadStatus, is_visible: bool
    ) -> wire_pb2.UploadStatus:
        """Publish or discard an upload, and return its new status. Both are idempotent."""
        self.refresh_state()
        upload = self._uploads_by_id.get(request.array_id) if is_visible else None
        if request.state == wire_pb2.UploadStatus.DISCARDED:
            if upload is None:
                return wire_pb2.UploadStatus()
            return self.discard_upload(upload, request.reason[:_MAX_REASON_CHARACTERS])
        if request.state != wire_pb2.UploadStatus.READY:
            raise InvalidRequestError(
                f"state must be READY or DISCARDED; got the enum value {request.state}.",
                "bad_state",
            )
        if upload is None:
            raise make_unknown_upload_error(request.array_id)
        if upload.state != READY:
            with self._pause_writes(self._require_pending_upload(request.array_id)) as token:
                if "origin" in upload.layout:
                    served = self._get_cached_tensor(upload.array_id, token, is_discarded=False)
                    with translate_write_errors(_make_storage_error):
                        label_versions.record_changes(self.database, token, served)
                self.database.set_state(token, READY, "")
        return self._build_status(self._uploads_by_id[request.array_id])

    def discard_upload(self, upload: UploadRecord, reason: str) -> wire_pb2.UploadStatus:
        """Delete an upload with its annotations, even on a full disk, and return its status."""
        storage_id = self.scope.to_storage_id(upload.array_id)
        with self._pause_writes(upload) as token:
            try:
                self.database.set_state(token, DISCARDED, reason)
            except UploadError:
                # The state can be recorded only after the chunks are deleted, if then.
                self._delete_store(token)
                self._unrecorded_discards[token] = reason
                self._record_discards()
        self._delete_store(token)
        with suppress(UploadError):  # `create_upload` deletes them before the name is reused.
            self._annotations.forget_tensor(storage_id)
        discarded = replace(upload, state=DISCARDED, reason=reason)
        return self._build_status(upload if upload.state == DISCARDED else discarded)

    def check_readable(self, array_id: str) -> None:
        """Raise `UploadError` if `array_id` is a pending or discarded upload."""
        upload = self._uploads_by_id.get(array_id)
        if upload and upload.state == PENDING:
            raise UploadError(
                f"The upload {array_id!r} is not finished: wait until it is READY.", "pending"
            )
        if upload and upload.state == DISCARDED:
            raise UploadError(_format_discard_message(upload), "discarded")

    def add_upload_fields(
        self, descriptor: wire_pb2.TensorDescriptor, *, with_status: bool
    ) -> None:
        """If `descriptor` is an upload's, set `ttl_seconds` and optionally its status fields."""
        upload = self._uploads_by_id.get(descriptor.array_id)
        if upload and with_status:
            descriptor.upload_status.CopyFrom(self._build_status(upload))
            descriptor.base_snapshot = bytes.fromhex(upload.layout.get("base_snapshot", ""))
            if (max_label := self.database.get_max_label(upload.token)) is not None:
                descriptor.max_label = max_label
        if upload and upload.expires_at and upload.state != DISCARDED:
            descriptor.ttl_seconds = max(1, round(upload.expires_at - time.time()))

    def iter_catalog_rows(self, is_listed: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
        """Yield the rows of the catalog table `uploads`, which lists the pending uploads."""
        for upload in list(self._uploads_by_id.values()):
            if upload.state == PENDING and is_listed(upload.array_id):
                yield upload.catalog_entry | {
                    "source_id": get_source_id(upload.array_id),
                    "state": upload.state,
                    "expected_chunks": upload.expected_chunks,
                    "uploaded_chunks": self.database.count_uploaded_chunks(upload.token),
                    "created_at": datetime.fromtimestamp(upload.created_at),
                    "expires_at": upload.expires_at and datetime.fromtimestamp(upload.expires_at),
                }

    def _create_store(self, token: str, validated: ValidatedUpload) -> dict[str, Any]:
        """Create the store of a new upload, with the content of its base, and return its layout."""
        from napari_biotensor.formats.writers.ome_zarr import create_ome_zarr

        spec, base, database = validated.spec, validated.base, self.database
        layout = build_layout(spec)
        database.store_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if base:
            base_upload = self._uploads_by_id.get(base.served.array_id)
            return layout | label_versions.create_version_store(
                database, token, spec, base, base_upload
            )
        create_ome_zarr(database.get_store_path(token), spec)
        if is_label_set_id(validated.array_id):
            database.set_max_label(token, 0)
        return layout

    def _detach_label_sets(self, storage_id: str) -> None:
        """Rename the label sets of a discarded upload, whose id another is about to take."""
        uploads = [upload for upload in self.database.list_uploads() if upload.state != DISCARDED]
        label_sets = [upload for upload in uploads if get_image_id(upload.array_id) == storage_id]
        if not label_sets or any(upload.array_id == storage_id for upload in uploads):
            return
        image_id = f"{storage_id} (discarded {label_sets[0].token[:6]})"
        new_ids = {
            upload.array_id: image_id + upload.array_id.removeprefix(storage_id)
            for upload in label_sets
        }
        # In this order, a repetition after a crash completes both.
        self._annotations.move_rois(new_ids, label_sets[0].source_url)
        self.rename_uploads(new_ids, label_sets[0].source_url)

    @contextmanager
    def _open_for_writing(self, array_id: str, version: bytes) -> Iterator[UploadRecord]:
        """Yield a pending upload, whose state does not change until the block ends."""
        self.refresh_state()
        with self._state_condition:
            upload = self._require_pending_upload(array_id)
            if version != upload.token.encode():
                raise make_stale_error()
            self._active_write_counts[upload.token] += 1
        try:
            yield upload
        finally:
            with self._state_condition:
                # Subtracting a Counter also removes the key when its count reaches zero.
                self._active_write_counts -= Counter([upload.token])
                self._state_condition.notify_all()

    def _build_status(self, upload: UploadRecord) -> wire_pb2.UploadStatus:
        return wire_pb2.UploadStatus(
            state=upload.state,
            expected_chunks=upload.expected_chunks,
            uploaded_chunks=self.database.count_uploaded_chunks(upload.token),
            reason=upload.reason,
        )

    def _require_pending_upload(self, array_id: str) -> UploadRecord:
        upload = self._uploads_by_id.get(array_id)
        if upload is None:
            raise make_unknown_upload_error(array_id)
        if upload.state == READY:
            raise UploadError(
                f"The upload {array_id!r} is READY, and cannot be changed.", UPLOAD_SEALED
            )
        if upload.state == DISCARDED:
            raise UploadError(_format_discard_message(upload), UPLOAD_DISCARDED)
        return upload

    @contextmanager
    def _pause_writes(self, upload: UploadRecord) -> Iterator[str]:
        """Wait for the upload's active writes, yield its token, and then reload all records."""
        with self._state_condition:
            self._state_condition.wait_for(lambda: not self._active_write_counts[upload.token])
            yield upload.token
            self.reload_uploads()

    def _expire_upload(self, upload: UploadRecord) -> None:
        reason = "Its lifetime has expired."
        try:
            self.discard_upload(upload, reason)
        except UploadError:  # The disk is read-only.
            with self._pause_writes(upload) as token:
                self._unrecorded_discards[token] = reason

    def _record_discards(self) -> None:
        with self._state_condition, suppress(UploadError):
            for token, reason in list(self._unrecorded_discards.items()):
                self.database.set_state(token, DISCARDED, reason)
                del self._unrecorded_discards[token]

    def reload_uploads(self) -> None:
        """Read all records from the database, and report the sources whose uploads changed."""
        with self._state_condition:
            self._loaded_revision = self.database.get_revision()
            old_uploads = self._uploads_by_id
            new_uploads = {upload.array_id: upload for upload in self._read_visible_uploads()}
            self._uploads_by_id = new_uploads
            uploads_by_source: dict[str, list[UploadRecord]] = {}
            for upload in new_uploads.values():
                uploads_by_source.setdefault(get_source_id(upload.array_id), []).append(upload)
            self._uploads_by_source = uploads_by_source
            expiry_times = [
                upload.expires_at
                for upload in new_uploads.values()
                if upload.expires_at and upload.state != DISCARDED
            ]
            self._next_expiry_time = min(expiry_times, default=math.inf)
            changed_source_ids = {
                get_source_id(array_id)
                for array_id in old_uploads.keys() | new_uploads.keys()
                if old_uploads.get(array_id) != new_uploads.get(array_id)
            }
            for source_id in changed_source_ids:
                self._on_change(source_id)

    def _read_visible_uploads(self) -> Iterator[UploadRecord]:
        uploads = [
            replace(upload, state=DISCARDED, reason=self._unrecorded_discards[upload.token])
            if upload.token in self._unrecorded_discards
            else upload
            for upload in self.database.list_uploads()
        ]
        self.scope.assign_array_ids(
            upload.array_id for upload in uploads if upload.state != DISCARDED
        )
        # An existing upload of another scope replaces a discarded one of the same name.
        for upload in sorted(uploads, key=lambda upload: upload.state != DISCARDED):
            if array_id := self.scope.to_array_id(upload.array_id):
                yield upload if array_id == upload.array_id else replace(upload, array_id=array_id)

    def _open_tensor(self, array_id: str, token: str, *, is_discarded: bool) -> ServedTensor:
        store_path = None if is_discarded else self.database.get_store_path(token)
        return open_upload_tensor(array_id, token, self._uploads_by_id[array_id].layout, store_path)

    def _open_writer(self, token: str, dim_labels: tuple[str, ...]) -> "LevelWriter":
        from napari_biotensor.formats.writers.ome_zarr import LevelWriter

        return LevelWriter(self.database.get_store_path(token), dim_labels)

    def _delete_store(self, token: str) -> None:
        with translate_write_errors(_make_deletion_error), suppress(FileNotFoundError):
            store = self.database.get_store_path(token)
            # A concurrent read then fails, and does not take a deleted chunk for an empty one.
            (store / "zarr.json").unlink(missing_ok=True)
            shutil.rmtree(store)


def make_unknown_upload_error(array_id: str) -> NotFoundError:
    return NotFoundError(f"There is no upload {array_id!r}.", "unknown_field")


def _format_discard_message(upload: UploadRecord) -> str:
    return f"The upload was discarded: {upload.reason or 'no reason was given.'}"


def _make_deletion_error(cause: str) -> UploadError:
    return UploadError(f"The server could not delete the upload: {cause}.", "storage")


def _make_storage_error(cause: str) -> UploadError:
    return UploadError(
        f"The server could not store the upload ({cause}): "
        "free some space on its disk, then resume.",
        "storage",
    )
