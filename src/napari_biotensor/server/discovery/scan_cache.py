"""A persistent cache of source records, which makes a restart fast."""

import json
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from napari_biotensor.server.discovery.fingerprints import Fingerprint
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import get_descendant_bounds

_FORMAT_VERSION = 6

logger = logging.getLogger(__name__)


class ScanCache:
    """Records by path, shared by all of a user's servers. Lost records are indexed again."""

    def __init__(self, directory: Path) -> None:
        # Another release may index a file differently, so each release has a separate cache.
        self._file = directory / f"scan-{_FORMAT_VERSION}-{version('napari-biotensor')}.sqlite"
        with suppress(OSError):  # Opening the file reports the cause.
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def load_records(self, root_path: str) -> dict[str, SourceRecord]:
        """Return the records of `root_path` and its descendants, by path."""
        keys = os.fsencode(root_path), *get_descendant_bounds(root_path)
        query = "SELECT record FROM records WHERE path = ? OR (path > ? AND path < ?)"
        records = {}
        with self._open_transaction() as connection:
            for (record_json,) in connection.execute(query, keys):
                record = _parse_record(record_json)
                records[record.path] = record
        return records

    def update_records(self, records: Iterable[SourceRecord], removed_paths: Iterable[str]) -> None:
        """Store the resolved or quarantined local `records`, and delete `removed_paths`."""
        rows = [
            (os.fsencode(record.path), _serialize_record(record))
            for record in records
            # A failure can be fixed without a change to the file, by installing a package.
            if (record.unresolved_reason is None or record.is_quarantined) and not record.is_remote
        ]
        removed_keys = [(os.fsencode(path),) for path in removed_paths]
        with self._open_transaction() as connection:
            connection.executemany("DELETE FROM records WHERE path = ?", removed_keys)
            connection.executemany("INSERT OR REPLACE INTO records VALUES (?, ?)", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a transaction. Log and suppress database and decoding errors."""
        with closing(self._open_connection()) as connection:
            try:
                with connection:
                    yield connection
            except (sqlite3.Error, ValueError, TypeError) as error:
                self._handle_error(error)

    def _open_connection(self) -> sqlite3.Connection:
        """Open the cache file, or an empty in-memory database if that fails."""
        try:
            return _open_database(self._file)
        except sqlite3.Error as error:
            self._handle_error(error)
            return _open_database(":memory:")

    def _handle_error(self, error: Exception) -> None:
        """Log `error`, and delete the cache file if it is corrupt."""
        logger.warning("Cannot use the scan cache %s: %s", self._file, error)
        if not isinstance(error, sqlite3.OperationalError):  # Raised for a lock or a full disk.
            with suppress(OSError):
                self._file.unlink()


def _serialize_record(record: SourceRecord) -> str:
    return json.dumps([getattr(record, name) for name in SourceRecord.__slots__])


def _parse_record(record_json: str) -> SourceRecord:
    path, format_name, source_type, signature, fingerprint, *other_values = json.loads(record_json)
    return SourceRecord(
        path, format_name, source_type, signature, Fingerprint(*fingerprint), *other_values
    )


def _open_database(file: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(file)
    try:
        connection.execute(
            "CREATE TABLE IF NOT EXISTS records (path BLOB PRIMARY KEY, record TEXT)"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection
