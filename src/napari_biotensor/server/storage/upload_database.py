"""The database of uploads, and of the chunks of each that are on disk."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Index
from napari_biotensor.protocol.upload_names import fold_array_id
from napari_biotensor.server.storage.sqlite import SqliteDatabase

FILE_NAME = "uploads.sqlite"
SCHEMA_VERSION = 1
PENDING = "PENDING"
READY = "READY"
DISCARDED = "DISCARDED"
_MAX_INTEGER = 2**63 - 1

# The column `folded_id` holds `fold_array_id(array_id)`. The column `place` holds a chunk's grid
# index as a JSON array.
_SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS uploads (
    folded_id TEXT PRIMARY KEY,
    array_id TEXT NOT NULL,
    token TEXT NOT NULL UNIQUE,
    source_url TEXT NOT NULL,
    layout TEXT NOT NULL,
    created_at REAL NOT NULL,
    expires_at REAL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    uploaded_chunks INTEGER NOT NULL DEFAULT 0
);
-- A checksum is NULL from just before its chunk is written until the write is on disk.
CREATE TABLE IF NOT EXISTS chunks (
    token TEXT NOT NULL,
    place TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (token, place)
) WITHOUT ROWID;
-- No label of the set or of its earlier versions is larger. A set without a row has no known bound.
CREATE TABLE IF NOT EXISTS label_bounds (token TEXT PRIMARY KEY, max_label INTEGER NOT NULL);
"""


@dataclass(frozen=True)
class UploadRecord:
    """A row of the table `uploads`."""

    array_id: str
    # The upload's content version token, which is also the name of its Zarr store.
    token: str
    source_url: str
    # Has the keys dim_labels, shape, dtype, chunk_shape, physical_scale and physical_unit. A
    # version of a label set also has lineage and base_snapshot, and origin if it shares chunks.
    layout: dict[str, Any]
    created_at: float
    expires_at: float | None
    state: str = PENDING
    reason: str = ""

    @property
    def expected_chunks(self) -> int:
        return math.prod(grid.ceil_div(self.layout["shape"], self.layout["chunk_shape"]))

    @property
    def catalog_entry(self) -> dict[str, Any]:
        """The upload's entry in the column `tensors` of the catalog table `sources`."""
        return {"array_id": self.array_id} | {
            key: self.layout[key] for key in ("dim_labels", "shape", "dtype")
        }


class UploadDatabase(SqliteDatabase):
    """The records and chunk checksums of the uploads."""

    def __init__(self, state_directory: Path) -> None:
        super().__init__(state_directory / FILE_NAME, _SCHEMA_SQL, SCHEMA_VERSION)
        self.store_directory = state_directory / "uploads"

    def get_store_path(self, token: str) -> Path:
        return self.store_directory / f"{token}.ome.zarr"

    def list_uploads(self) -> list[UploadRecord]:
        """Return the uploads in all states, in order of creation."""
        rows = self._fetch_rows(
            "SELECT array_id, token, source_url, layout, created_at, expires_at, state, reason"
            " FROM uploads ORDER BY created_at"
        )
        return [
            UploadRecord(array_id, token, source_url, json.loads(layout_json), *other_columns)
            for array_id, token, source_url, layout_json, *other_columns in rows
        ]

    def add_upload(
        self,
        upload: UploadRecord,
        checksums: Sequence[tuple[list[int], int | None]] = (),
        uploaded_chunks: int = 0,
    ) -> bool:
        """Insert `upload`, or return False if an upload that is not discarded has its id."""
        with self._open_transaction(durable=True) as connection:
            self._release_name(upload.array_id)
            cursor = connection.execute(
                "INSERT OR IGNORE INTO uploads VALUES (?, ?, ?, ?, ?, ?, ?, ?, '', ?)",
                (
                    fold_array_id(upload.array_id),
                    upload.array_id,
                    upload.token,
                    upload.source_url,
                    json.dumps(upload.layout),
                    upload.created_at,
                    upload.expires_at,
                    upload.state,
                    uploaded_chunks,
                ),
            )
            if cursor.rowcount == 1:
                rows = ((upload.token, json.dumps(index), value) for index, value in checksums)
                connection.executemany("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", rows)
            return cursor.rowcount == 1

    def rename_uploads(self, new_ids: Mapping[str, str], source_url: str) -> None:
        """Give each upload in `new_ids` its new id, in one transaction."""
        with self._open_transaction(durable=True) as connection:
            for old_id, new_id in new_ids.items():
                self._release_name(new_id)
                connection.execute(
                    "UPDATE uploads SET folded_id = ?, array_id = ?, source_url = ?"
                    " WHERE array_id = ?",
                    (fold_array_id(new_id), new_id, source_url, old_id),
                )

    def replace_store(self, upload: UploadRecord, token: str, layout: dict[str, Any]) -> bool:
        """Point `upload` at another store. Return False if its own has been replaced already."""
        with self._open_transaction(durable=True) as connection:
            cursor = connection.execute(
                "UPDATE uploads SET token = ?, layout = ? WHERE token = ?",
                (token, json.dumps(layout), upload.token),
            )
            return cursor.rowcount == 1

    def _release_name(self, array_id: str) -> None:
        query = "DELETE FROM uploads WHERE folded_id = ? AND state = ?"
        self._connection.execute(query, (fold_array_id(array_id), DISCARDED))

    def set_state(self, token: str, state: str, reason: str) -> None:
        """Set an upload's state, unless it is discarded, and delete its chunk checksums."""
        with self._open_transaction(durable=True) as connection:
            connection.execute(
                "UPDATE uploads SET state = ?, reason = ? WHERE token = ? AND state != ?",
                (state, reason, token, DISCARDED),
            )
            connection.execute("DELETE FROM chunks WHERE token = ?", (token,))

    def record_chunk(
        self, token: str, index: Index, checksum: int | None, max_label: int = 0
    ) -> None:
        """Set a chunk's checksum, and update `uploaded_chunks`. None marks a write in progress."""
        key = (token, json.dumps(index))
        with self._open_transaction() as connection:
            connection.execute("BEGIN IMMEDIATE")
            query = "SELECT count(checksum) FROM chunks WHERE token = ? AND place = ?"
            (old_count,) = connection.execute(query, key).fetchone()
            new_count = 0 if checksum is None else 1
            connection.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", (*key, checksum))
            connection.execute(
                "UPDATE uploads SET uploaded_chunks = uploaded_chunks + ? WHERE token = ?",
                (new_count - old_count, token),
            )
            connection.execute(
                "UPDATE label_bounds SET max_label = ?1 WHERE token = ?2 AND max_label < ?1",
                (min(max_label, _MAX_INTEGER), token),
            )

    def set_max_label(self, token: str, max_label: int) -> None:
        with self._open_transaction() as connection:
            row = token, min(max_label, _MAX_INTEGER)
            connection.execute("INSERT OR REPLACE INTO label_bounds VALUES (?, ?)", row)

    def get_max_label(self, token: str) -> int | None:
        rows = self._fetch_rows("SELECT max_label FROM label_bounds WHERE token = ?", token)
        return rows[0][0] if rows and rows[0][0] < _MAX_INTEGER else None

    def list_checksums(self, token: str) -> list[tuple[list[int], int | None]]:
        """Return the grid index and checksum of each recorded chunk."""
        rows = self._fetch_rows("SELECT place, checksum FROM chunks WHERE token = ?", token)
        return [(json.loads(index_json), checksum) for index_json, checksum in rows]

    def count_uploaded_chunks(self, token: str) -> int:
        rows = self._fetch_rows("SELECT uploaded_chunks FROM uploads WHERE token = ?", token)
        return int(rows[0][0]) if rows else 0
