"""Copying of stored work between state directories."""

import logging
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from napari_biotensor.errors import UploadError
from napari_biotensor.protocol.array_ids import LABELS_MARKER, is_label_set_id
from napari_biotensor.server.storage import annotations, upload_database
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.scratch_scope import add_scope
from napari_biotensor.server.storage.upload_database import DISCARDED, UploadDatabase, UploadRecord
from napari_biotensor.system.staging import create_staging_directory

logger = logging.getLogger(__name__)


def import_work(
    directory: Path,
    target_uploads: UploadDatabase,
    target_annotations: AnnotationStore,
    map_id: Callable[[str], str | None],
    *,
    move_stores: bool,
) -> None:
    """Add the work in `directory` for which `map_id` returns an id. A taken name gets a number.

    Every step is atomic and can be repeated, so a call that was killed is completed by the next.
    """
    new_ids: dict[str, str] = {}

    def get_new_id(old_id: str) -> str | None:
        # Annotations and label sets follow an upload that was given another name.
        parent_id, marker, name = old_id.rpartition(LABELS_MARKER)
        if old_id not in new_ids and parent_id in new_ids:
            return new_ids[parent_id] + marker + name
        return new_ids.get(old_id) or map_id(old_id)

    imported_ids = {upload.token: upload.array_id for upload in target_uploads.list_uploads()}
    with closing(UploadDatabase(directory)) as uploads:
        for upload in sorted(uploads.list_uploads(), key=lambda u: is_label_set_id(u.array_id)):
            is_complete = upload.state == upload_database.READY
            new_id = get_new_id(upload.array_id)
            if upload.token in imported_ids:
                new_ids[upload.array_id] = imported_ids[upload.token]
            elif new_id and upload.state != DISCARDED and (move_stores or is_complete):
                _transfer_store(upload.token, uploads, target_uploads, move=move_stores)
                renamed = replace(upload, array_id=new_id)
                new_ids[upload.array_id] = _add_upload(renamed, uploads, target_uploads)
    with closing(AnnotationStore(directory)) as source_annotations:
        target_annotations.copy_rois(source_annotations, get_new_id, keep_edits=not move_stores)


def migrate_shared_work(
    work_directory: Path, uploads: UploadDatabase, annotation_store: AnnotationStore
) -> None:
    """Move the work that version 1 kept for each set of shared paths into `work_directory`."""
    for file in sorted(work_directory.parent.glob(f"*/{upload_database.FILE_NAME}")):
        directory = file.parent
        if directory == work_directory:
            continue
        try:
            _check_unused(file)
            map_id = partial(add_scope, scope=directory.name)
            import_work(directory, uploads, annotation_store, map_id, move_stores=True)
            # The uploads go last, because their new names locate their annotations.
            for name in (annotations.FILE_NAME, upload_database.FILE_NAME):
                (directory / name).unlink(missing_ok=True)
        except (OSError, sqlite3.Error, UploadError) as error:
            logger.warning("The work in %s is left for the next start: %s", directory, error)


def _check_unused(file: Path) -> None:
    """Raise if another process has the database open, in which case its mode cannot change."""
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=0)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")


def _transfer_store(
    token: str, source: UploadDatabase, target: UploadDatabase, *, move: bool
) -> None:
    source_path, target_path = source.get_store_path(token), target.get_store_path(token)
    target.store_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if target_path.exists() or not source_path.exists():
        return
    if move:
        source_path.rename(target_path)
        return
    with create_staging_directory(target.store_directory) as staging_directory:
        Path(shutil.copytree(source_path, staging_directory / token)).rename(target_path)


def _add_upload(upload: UploadRecord, source: UploadDatabase, target: UploadDatabase) -> str:
    """Insert `upload` under the first free name, and return its array id."""
    progress = source.list_checksums(upload.token), source.count_uploaded_chunks(upload.token)
    for number in count(1):
        array_id = upload.array_id if number == 1 else f"{upload.array_id} ({number})"
        if target.add_upload(replace(upload, array_id=array_id), *progress):
            break
        # Another server may be importing the same directory.
        for other in target.list_uploads():
            if other.token == upload.token:
                return other.array_id
    return array_id
