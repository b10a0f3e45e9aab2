"""The unsaved edits of a label set, in a file that outlives a crash."""

import hashlib
import json
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock

import numpy as np

from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.errors import BiotensorError
from napari_biotensor.protocol.array_ids import get_image_id
from napari_biotensor.system.directories import get_data_directory

_SCHEMA_VERSION = 1
# A tile has one plane. Its content is, compressed, a byte for each pixel that is 1 if the pixel is
# edited, followed by each pixel's label as a little-endian 64-bit integer.
_SCHEMA_SQL = f"""
PRAGMA user_version = {_SCHEMA_VERSION};
CREATE TABLE header (content TEXT NOT NULL);
CREATE TABLE tiles (grid_index TEXT PRIMARY KEY, content BLOB NOT NULL);
"""
TILE_SIZE = 256


@dataclass(frozen=True)
class JournalHeader:
    """The label set that is edited."""

    array_id: str
    # Empty for the bundled server, whose port changes.
    address: str
    content_version: str
    shape: list[int]

    def is_same_set(self, other: "JournalHeader") -> bool:
        """Return whether edits of this set apply to `other`, which may have gained planes."""
        has_same_server = self.address == other.address or (
            bool(self.content_version) and self.content_version == other.content_version
        )
        has_same_planes = (
            len(self.shape) == len(other.shape) and self.shape[-2:] == other.shape[-2:]
        )
        return self.array_id == other.array_id and has_same_server and has_same_planes


class EditJournal:
    """Masked tiles by grid index. Its file is locked, so no other viewer takes it for abandoned."""

    def __init__(self, header: JournalHeader, path: Path | None = None) -> None:
        self.header = header
        self.path = path or get_journal_directory() / (
            f"{_make_prefix(get_image_id(header.array_id))}{secrets.token_hex(8)}.sqlite"
        )
        # Increases with every change.
        self.revision = 0
        self._lock = Lock()
        # The file is created with the first edit.
        self._connection: sqlite3.Connection | None = None
        self._contents: dict[Index, bytes] = {}
        self._unwritten_indices: set[Index] = set()

    def __bool__(self) -> bool:
        return bool(self._contents)

    @classmethod
    def open_file(cls, path: Path) -> "EditJournal | None":
        """Return the journal at `path`, or None if it is in use or is not readable."""
        try:
            connection = _connect(path)
        except sqlite3.Error:
            return None
        with suppress(sqlite3.Error, ValueError, TypeError):
            if connection.execute("PRAGMA user_version").fetchone() == (_SCHEMA_VERSION,):
                (content,) = connection.execute("SELECT content FROM header").fetchone()
                journal = cls(JournalHeader(**json.loads(content)), path)
                rows = connection.execute("SELECT grid_index, content FROM tiles")
                journal._contents = {tuple(json.loads(key)): content for key, content in rows}
                journal._connection = connection
                return journal
        connection.close()
        return None

    def get_contents(self) -> tuple[int, dict[Index, bytes]]:
        """Return the revision, and each tile as `decode_tile` takes it. This is thread-safe."""
        with self._lock:
            return self.revision, dict(self._contents)

    def write_tiles(self, tiles: Mapping[Index, Pixels]) -> None:
        """Replace tiles with masked arrays. If this raises, they are still kept in memory."""
        with self._lock:
            self.revision += 1
            for index, tile in tiles.items():
                if np.ma.getmaskarray(tile).all():
                    self._contents.pop(index, None)
                else:
                    self._contents[index] = _encode_tile(tile)
        self._unwritten_indices.update(tiles)
        with self._open_transaction() as connection:
            for index in self._unwritten_indices:
                connection.execute("DELETE FROM tiles WHERE grid_index = ?", (json.dumps(index),))
                if content := self._contents.get(index):
                    connection.execute(
                        "INSERT INTO tiles VALUES (?, ?)", (json.dumps(index), content)
                    )
        self._unwritten_indices.clear()

    def close(self) -> None:
        """Release the file, and delete it if there are no edits."""
        if self._connection:
            self._connection.close()
            self._connection = None
            if not self:
                self.path.unlink(missing_ok=True)

    def discard(self) -> None:
        with self._lock:
            self._contents = {}
        self.close()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.unlink(missing_ok=True)  # An earlier attempt may have failed.
                self.path.touch(0o600)
                connection = _connect(self.path)
                with connection:
                    connection.executescript(_SCHEMA_SQL)
                    connection.execute(
                        "INSERT INTO header VALUES (?)", (json.dumps(asdict(self.header)),)
                    )
                self._connection = connection
            with self._connection:
                yield self._connection
        except (OSError, sqlite3.Error) as error:
            raise BiotensorError(
                f"The edits cannot be backed up ({error}), so a crash would lose them: save them."
            ) from error


def get_journal_directory() -> Path:
    return get_data_directory() / "label-edits"


def open_abandoned_journals(image_id: str) -> Iterator[EditJournal]:
    """Yield the journals of an image's label sets that no viewer has open. Close each."""
    for path in sorted(get_journal_directory().glob(f"{_make_prefix(image_id)}*.sqlite")):
        journal = EditJournal.open_file(path)
        if journal:
            yield journal
        elif journal is not None:
            journal.close()


def decode_tile(content: bytes) -> Pixels:
    """Return a tile of `TILE_SIZE` squared, in which the pixels that are not edited are masked."""
    data, shape = zlib.decompress(content), (TILE_SIZE, TILE_SIZE)
    is_edited = np.frombuffer(data, bool, TILE_SIZE**2).reshape(shape)
    return np.ma.MaskedArray(
        np.frombuffer(data, "<u8", offset=TILE_SIZE**2).reshape(shape), ~is_edited
    )


def _encode_tile(tile: Pixels) -> bytes:
    padding = [(0, TILE_SIZE - size) for size in tile.shape]
    is_edited, labels = ~np.ma.getmaskarray(tile), np.ma.filled(tile, 0).astype("<u8")
    return zlib.compress(
        np.pad(is_edited, padding).tobytes() + np.pad(labels, padding).tobytes(), 1
    )


def _connect(path: Path) -> sqlite3.Connection:
    """Open an existing file with a lock that lasts until it is closed, or the process ends."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", timeout=0, uri=True, check_same_thread=False
    )
    try:
        # A commit then survives a killed process without waiting for the disk.
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
            " PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT;"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _make_prefix(image_id: str) -> str:
    return f"{hashlib.sha256(image_id.encode()).hexdigest()[:16]}-"
