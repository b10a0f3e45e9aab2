"""Persistent storage of the annotations of all tensors, with revision checks."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.rois import RESERVED_SET_PREFIX, check_roi_count, make_roi_ids
from napari_biotensor.server.storage.copied_annotations import CopiedAnnotations
from napari_biotensor.server.storage.sqlite import SqliteDatabase

FILE_NAME = "annotations.sqlite"
SCHEMA_VERSION = 1
_CACHE_KIB = 64 * 1024
_MAX_ID_CHARACTERS = 128
_MAX_TEXT_CHARACTERS = 65_536
_SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS rois (
    array_id TEXT NOT NULL,
    roi_id TEXT NOT NULL,
    set_name TEXT NOT NULL,
    source_url TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    -- A RoiAnnotation of the wire protocol.
    message BLOB NOT NULL,
    PRIMARY KEY (array_id, roi_id)
);
-- Lets an edit of a deleted annotation be told from a copy of another tensor's annotation.
CREATE TABLE IF NOT EXISTS deleted_rois (
    array_id TEXT NOT NULL,
    roi_id TEXT NOT NULL,
    PRIMARY KEY (array_id, roi_id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS rois_by_set ON rois (array_id, set_name);
-- When an annotated tensor was last served, in Unix milliseconds.
CREATE TABLE IF NOT EXISTS seen_tensors (array_id TEXT PRIMARY KEY, seen_at INTEGER NOT NULL);
"""
_parse_annotation = wire_pb2.RoiAnnotation.FromString


class AnnotatedTensor(NamedTuple):
    """A tensor that has annotations, and the URL that its source had when they were stored."""

    array_id: str
    source_url: str
    roi_count: int


class AnnotationStore(SqliteDatabase):
    """The annotations in a state directory's `annotations.sqlite`."""

    def __init__(self, state_directory: Path) -> None:
        super().__init__(state_directory / FILE_NAME, _SCHEMA_SQL, SCHEMA_VERSION)
        self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self.copied = CopiedAnnotations()
        # The generation for which `list_tensors` was last computed, and its result.
        self._cached_tensors: tuple[str, list[AnnotatedTensor]] = ("", [])

    @property
    def generation(self) -> str:
        """A value that changes with every write, by this server or another."""
        with self._lock:
            return f"{self.get_revision()}.{self._connection.total_changes}"

    def read_rois(
        self, array_id: str, set_name: str = "", roi_ids: Collection[str] = ()
    ) -> list[wire_pb2.RoiAnnotation]:
        """Return the annotations in order of creation. An empty argument selects all.

        They are the stored ones, and the copied ones that have not been edited.
        """
        query, parameters = "SELECT message FROM rois WHERE array_id = ?", [array_id]
        if roi_ids:
            query += " AND roi_id IN (SELECT value FROM json_each(?))"
            parameters.append(json.dumps(list(roi_ids)))
        if set_name:
            # The plus sign keeps a lookup by id from traversing the index of sets.
            query += f" AND {'+' if roi_ids else ''}set_name = ?"
            parameters.append(set_name)
        with self._lock:
            rows = self._fetch_rows(query, *parameters)
            copied_messages = self._list_unedited_copies(array_id)
        messages = [_parse_annotation(serialized) for (serialized,) in rows]
        selected_ids = set(roi_ids)
        messages += (
            message
            for message in copied_messages
            if _is_in_selection(message.set_name, set_name)
            and (not roi_ids or message.roi_id in selected_ids)
        )
        return sorted(messages, key=attrgetter("created_at_unix_ms", "roi_id"))

    def count_by_set(self, array_id: str) -> Counter[str]:
        """Return the number of annotations in each set of a tensor."""
        query = "SELECT set_name, count(*) FROM rois WHERE array_id = ? GROUP BY 1"
        counts = Counter(dict(self._fetch_rows(query, array_id)))
        return counts + Counter(copy.set_name for copy in self._list_unedited_copies(array_id))

    def put_rois(
        self,
        array_id: str,
        source_url: str,
        messages: Sequence[wire_pb2.RoiAnnotation],
        *,
        check_rev: bool,
    ) -> tuple[list[wire_pb2.RoiAnnotation], list[wire_pb2.RoiConflict]]:
        """Complete and store `messages` in one transaction. Return them, and the conflicts.

        With `check_rev`, an annotation whose `rev` differs from the stored one is skipped, and
        reported as a conflict. So is an edit of a deleted annotation, with a `stored_rev` of 0.
        """
        requested_ids = _validate_messages(messages)
        new_ids = iter(make_roi_ids(len(messages) - len(requested_ids)))
        stored, conflicts = [], []
        now_ms = int(time.time() * 1000)
        with self._open_transaction(durable=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            current = self.read_rois(array_id, "", requested_ids) if requested_ids else []
            current_by_id = {message.roi_id: message for message in current}
            deleted_ids = self._read_deleted_ids(array_id)
            check_roi_count(self.count_by_set(array_id).total() + len(messages) - len(current))
            for message in messages:
                roi_id = message.roi_id
                previous = current_by_id.get(roi_id)
                stored_rev = previous.rev if previous else 0
                if check_rev and (previous or roi_id in deleted_ids) and stored_rev != message.rev:
                    conflicts.append(wire_pb2.RoiConflict(roi_id=roi_id, stored_rev=stored_rev))
                    continue
                if not roi_id:
                    message.roi_id = next(new_ids)
                message.rev = stored_rev + 1
                message.updated_at_unix_ms = now_ms
                message.created_at_unix_ms = previous.created_at_unix_ms if previous else now_ms
                stored.append(message)
            connection.executemany(
                "INSERT OR REPLACE INTO rois VALUES (?, ?, ?, ?, ?, ?)",
                (_to_row(message, source_url) for message in stored),
            )
        return stored, conflicts

    def delete_rois(
        self, array_id: str, set_name: str = "", roi_ids: Sequence[str] = ()
    ) -> list[str]:
        """Delete annotations, and return their ids.

        As in the protocol, empty `roi_ids` select the entire set, and an empty `set_name` all sets.
        """
        _check_set_name(set_name)
        with self._open_transaction(durable=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            messages = self.read_rois(array_id, set_name, roi_ids)
            deleted_ids = sorted(message.roi_id for message in messages)
            keys = [(array_id, roi_id) for roi_id in deleted_ids]
            connection.executemany("DELETE FROM rois WHERE array_id = ? AND roi_id = ?", keys)
            connection.executemany("INSERT OR IGNORE INTO deleted_rois VALUES (?, ?)", keys)
        return deleted_ids

    def forget_tensor(self, array_id: str) -> None:
        """Delete the annotations of a tensor that is gone, so that its id can be reused."""
        with self._open_transaction(durable=True) as connection:
            for table in ("rois", "deleted_rois", "seen_tensors"):
                connection.execute(f"DELETE FROM {table} WHERE array_id = ?", (array_id,))

    def list_tensors(self) -> list[AnnotatedTensor]:
        with self._lock:
            if (generation := self.generation) != self._cached_tensors[0]:
                # The counts are read from an index, and only the newest row from the table.
                rows = self._fetch_rows(
                    "SELECT counts.array_id, source_url, roi_count FROM rois JOIN (SELECT array_id,"
                    " max(rowid) AS newest, count(*) AS roi_count FROM rois GROUP BY 1) AS counts"
                    " ON rois.rowid = newest ORDER BY 1"
                )
                self._cached_tensors = generation, [AnnotatedTensor(*row) for row in rows]
            return self._cached_tensors[1]

    def list_array_ids(self) -> list[str]:
        """Return the ids of the tensors with stored or copied annotations."""
        stored_ids = (tensor.array_id for tensor in self.list_tensors())
        return sorted({*stored_ids, *self.copied.list_array_ids()})

    def mark_seen(self, array_ids: Iterable[str]) -> None:
        """Record that the tensors are served now."""
        if rows := [(array_id, int(time.time() * 1000)) for array_id in array_ids]:
            with self._open_transaction() as connection:
                connection.executemany("INSERT OR REPLACE INTO seen_tensors VALUES (?, ?)", rows)

    def get_last_seen_time(self, array_id: str) -> int:
        """Return when a tensor was last served or annotated, in Unix milliseconds."""
        rows = self._fetch_rows("SELECT seen_at FROM seen_tensors WHERE array_id = ?", array_id)
        update_times = (message.updated_at_unix_ms for message in self.read_messages(array_id))
        return int(max([*update_times, *(seen_at for (seen_at,) in rows)], default=0))

    def move_rois(self, new_ids: Mapping[str, str], source_url: str) -> None:
        """Move the annotations of each tensor in `new_ids` to its new id, in one transaction."""
        with self._open_transaction(durable=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for old_id, new_id in new_ids.items():
                self._merge_messages(new_id, source_url, self.read_messages(old_id))
                connection.execute("DELETE FROM rois WHERE array_id = ?", (old_id,))

    def rewrite_rois(self, array_id: str, edit: Callable[[wire_pb2.RoiAnnotation], None]) -> None:
        """Apply `edit` to each annotation of a tensor in one transaction, without a revision."""
        urls = {tensor.array_id: tensor.source_url for tensor in self.list_tensors()}
        if array_id not in urls:
            return
        with self._open_transaction(durable=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for message in self.read_messages(array_id):
                edit(message)
                row = _to_row(message, urls[array_id])
                connection.execute("INSERT OR REPLACE INTO rois VALUES (?, ?, ?, ?, ?, ?)", row)

    def copy_rois(
        self, other: "AnnotationStore", get_new_id: Callable[[str], str | None], *, keep_edits: bool
    ) -> None:
        """Add the annotations of each tensor of `other` that has a new id. This is idempotent.

        With `keep_edits`, one whose earlier copy has been edited or deleted is not added again.
        """
        with self._open_transaction(durable=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for old_id, source_url, _ in other.list_tensors():
                if new_id := get_new_id(old_id):
                    messages = other.read_messages(old_id)
                    if keep_edits:
                        messages = self._select_uncopied(new_id, messages)
                    self._merge_messages(new_id, source_url, messages)

    def read_messages(self, array_id: str) -> list[wire_pb2.RoiAnnotation]:
        rows = self._fetch_rows("SELECT message FROM rois WHERE array_id = ?", array_id)
        return [_parse_annotation(serialized) for (serialized,) in rows]

    def _select_uncopied(
        self, array_id: str, messages: Iterable[wire_pb2.RoiAnnotation]
    ) -> list[wire_pb2.RoiAnnotation]:
        # An edit changes neither value, while unrelated annotations can have the same id.
        get_key = attrgetter("roi_id", "created_at_unix_ms")
        stored_keys = set(map(get_key, self.read_messages(array_id)))
        deleted_ids = self._read_deleted_ids(array_id)
        return [
            message
            for message in messages
            if get_key(message) not in stored_keys and message.roi_id not in deleted_ids
        ]

    def _list_unedited_copies(self, array_id: str) -> list[wire_pb2.RoiAnnotation]:
        if not (messages := self.copied.read_messages(array_id)):
            return []
        rows = self._fetch_rows("SELECT roi_id FROM rois WHERE array_id = ?", array_id)
        edited_ids = self._read_deleted_ids(array_id).union(roi_id for (roi_id,) in rows)
        return [message for message in messages if message.roi_id not in edited_ids]

    def _read_deleted_ids(self, array_id: str) -> set[str]:
        rows = self._fetch_rows("SELECT roi_id FROM deleted_rois WHERE array_id = ?", array_id)
        return {roi_id for (roi_id,) in rows}

    def _merge_messages(
        self, array_id: str, source_url: str, messages: Iterable[wire_pb2.RoiAnnotation]
    ) -> None:
        """Insert `messages`. One that differs from the stored annotation of its id gets another."""
        existing_by_id = {message.roi_id: message for message in self.read_messages(array_id)}
        for message in messages:
            message.array_id = array_id
            if existing_by_id.get(message.roi_id, message) != message:
                content = message.SerializeToString(deterministic=True)
                message.roi_id = hashlib.sha256(content).hexdigest()[:32]
            self._connection.execute(
                "INSERT OR IGNORE INTO rois VALUES (?, ?, ?, ?, ?, ?)", _to_row(message, source_url)
            )


def _validate_messages(messages: Sequence[wire_pb2.RoiAnnotation]) -> list[str]:
    """Validate all but the geometry of `messages`, and return the ids that are not empty."""
    for set_name in {message.set_name for message in messages}:
        _check_set_name(set_name)
    roi_ids = [roi_id for message in messages if (roi_id := message.roi_id)]
    for roi_id in roi_ids:
        if len(roi_id) > _MAX_ID_CHARACTERS or "," in roi_id:
            raise _make_roi_error(
                f"roi_id must have no comma and at most {_MAX_ID_CHARACTERS} characters; "
                f"got {roi_id!r}"
            )
    if (unique_count := len(set(roi_ids))) < len(roi_ids):
        raise _make_roi_error(
            f"roi_id must be unique; got {unique_count} ids for {len(roi_ids)} annotations"
        )
    long_messages = [message for message in messages if message.ByteSize() > _MAX_TEXT_CHARACTERS]
    for message, name in product(
        long_messages, ("set_name", "label", "props_json", "roi.text.text")
    ):
        if (length := len(attrgetter(name)(message))) > _MAX_TEXT_CHARACTERS:
            raise _make_roi_error(
                f"{name.rpartition('.')[2]} must have at most {_MAX_TEXT_CHARACTERS:,} characters; "
                f"got {length:,}"
            )
    return roi_ids


def _to_row(message: wire_pb2.RoiAnnotation, source_url: str) -> tuple[Any, ...]:
    return (
        message.array_id,
        message.roi_id,
        message.set_name,
        source_url,
        message.created_at_unix_ms,
        message.SerializeToString(),
    )


def _is_in_selection(set_name: str, selection: str) -> bool:
    """A read-only set, which an offline copy can have, is selected only by its name."""
    return set_name == selection or not (selection or set_name.startswith(RESERVED_SET_PREFIX))


def _check_set_name(set_name: str) -> None:
    if set_name.startswith(RESERVED_SET_PREFIX):
        raise _make_roi_error(
            f"sets whose name starts with {RESERVED_SET_PREFIX} are read-only; "
            f"got set_name={set_name!r}"
        )


def _make_roi_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The annotations were refused: {cause}.", "bad_roi")
