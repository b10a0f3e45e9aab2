"""The base class of the persistent SQLite databases, which several servers may share."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from napari_biotensor.errors import UploadError
from napari_biotensor.system.json_files import restrict_to_owner

logger = logging.getLogger(__name__)


class SqliteDatabase:
    """A thread-safe connection to `file`.

    `schema_sql` creates whatever is missing, and `schema_version` becomes the `user_version`.
    On a full or read-only disk, reads use a snapshot, and each write tries the file again.
    """

    def __init__(self, file: Path, schema_sql: str, schema_version: int) -> None:
        self._lock = RLock()
        self._file = file
        self._schema_sql = schema_sql
        self._schema_version = schema_version
        self._is_snapshot = False
        try:
            self._connection = self._open_file()
        except (OSError, sqlite3.OperationalError) as error:
            logger.warning("Cannot write to %s, so nothing new is stored: %s", file, error)
            self._connection = self._open_snapshot()
            self._is_snapshot = True

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def get_revision(self) -> int:
        """Return a value that changes whenever another server writes to the database."""
        return -1 if self._is_snapshot else int(self._fetch_rows("PRAGMA data_version")[0][0])

    def _fetch_rows(self, query: str, *parameters: str | bytes) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    @contextmanager
    def _open_transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the connection, and commit on exit.

        Every commit survives a killed process. A `durable` commit also survives a power failure.
        """
        try:
            with self._lock:
                if self._is_snapshot:
                    snapshot, self._connection = self._connection, self._open_file()
                    self._is_snapshot = False
                    snapshot.close()
                with self._connection as connection:
                    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    yield connection
        except (OSError, sqlite3.Error) as error:
            raise UploadError(
                f"The server cannot write to its {self._file.stem} database: {error}.", "storage"
            ) from error

    def _open_file(self) -> sqlite3.Connection:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its journal files the permissions of the database.
        with suppress(FileExistsError):
            self._file.touch(exist_ok=False)
        restrict_to_owner(self._file)
        with ExitStack() as on_failure:
            connection = sqlite3.connect(self._file, timeout=30, check_same_thread=False)
            on_failure.callback(connection.close)
            self._apply_schema(connection)
            on_failure.pop_all()
        return connection

    def _open_snapshot(self) -> sqlite3.Connection:
        """Return a copy of the file in memory, which is empty if there is no file."""
        snapshot = sqlite3.connect(":memory:", check_same_thread=False)
        # The first two read the write-ahead log, with and without its shared index file. The
        # third ignores the log, which SQLite removes on closing.
        for options, locking_mode in (
            ("mode=ro", "NORMAL"),
            ("mode=rw", "EXCLUSIVE"),
            ("immutable=1&mode=ro", "NORMAL"),
        ):
            uri = f"{self._file.absolute().as_uri()}?{options}"
            with (
                suppress(sqlite3.OperationalError),
                closing(sqlite3.connect(uri, uri=True)) as file,
            ):
                file.execute(f"PRAGMA locking_mode = {locking_mode}")
                file.execute("PRAGMA user_version")  # Unlike `backup`, this gives up on a lock.
                file.backup(snapshot)
                break
        self._apply_schema(snapshot)
        return snapshot

    def _apply_schema(self, connection: sqlite3.Connection) -> None:
        (file_version,) = connection.execute("PRAGMA user_version").fetchone()
        if file_version > self._schema_version:
            raise UploadError(
                f"{self._file} is from a newer napari-biotensor (schema version {file_version}, "
                f"expected at most {self._schema_version}): upgrade to open it."
            )
        connection.executescript(f"PRAGMA journal_mode = WAL; {self._schema_sql}")
        if file_version < self._schema_version:
            connection.execute(f"PRAGMA user_version = {self._schema_version}")
