"""The database of every source that has been served, by which each keeps its id."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from napari_biotensor.server.discovery.fingerprints import Fingerprint
from napari_biotensor.server.discovery.roots import get_descendant_bounds
from napari_biotensor.server.identity.samples import ImageSamples
from napari_biotensor.server.storage.sqlite import SqliteDatabase

SCHEMA_VERSION = 1
# A row that is written again gets the highest rowid.
_SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS images (
    source_id TEXT PRIMARY KEY,
    location BLOB NOT NULL,
    stamp TEXT NOT NULL,
    digest TEXT NOT NULL,
    samples TEXT,
    is_replacement INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS images_by_location ON images (location);
CREATE INDEX IF NOT EXISTS images_by_stamp ON images (stamp);
CREATE INDEX IF NOT EXISTS images_by_digest ON images (digest);
CREATE INDEX IF NOT EXISTS sampled_images ON images (source_id) WHERE samples IS NOT NULL;
"""


@dataclass(frozen=True)
class KnownImage:
    """Where a source was last seen, and what recognizes it."""

    source_id: str
    # Its path, or its URL without credentials.
    location: str
    fingerprint: Fingerprint
    # Taken before the first work is stored. Only the same image can then take the id.
    samples: ImageSamples | None = None
    # Whether it appeared in place of a sampled image, which it may yet turn out to be.
    is_replacement: bool = False


class ImageDatabase(SqliteDatabase):
    """The images in a state directory's `images.sqlite`. Lists start with the latest one."""

    def __init__(self, state_directory: Path) -> None:
        super().__init__(state_directory / "images.sqlite", _SCHEMA_SQL, SCHEMA_VERSION)

    def find_image(self, source_id: str) -> KnownImage | None:
        return next(iter(self._select_images("source_id = ?", source_id)), None)

    def list_by_location(self, location: str) -> list[KnownImage]:
        return self._select_images("location = ?", os.fsencode(location))

    def list_by_stamp(self, stamp: str) -> list[KnownImage]:
        return self._select_images("stamp = ?", stamp) if stamp else []

    def list_by_digest(self, digest: str) -> list[KnownImage]:
        return self._select_images("digest = ?", digest) if digest else []

    def list_sampled_images(self) -> list[KnownImage]:
        subquery = "SELECT source_id FROM images WHERE samples IS NOT NULL"
        return self._select_images(f"source_id IN ({subquery})")

    def load_unsampled_ids(self, directory: str) -> dict[tuple[str, str, str], str]:
        """Return ids by location, stamp and digest, for the latest images below `directory`.

        Images that have samples or are replacements are omitted.
        """
        rows = self._fetch_rows(
            "SELECT max(rowid), location, stamp, digest, source_id, samples IS NULL, is_replacement"
            " FROM images WHERE location > ? AND location < ? GROUP BY location",
            *get_descendant_bounds(directory),
        )
        return {
            (os.fsdecode(location), stamp, digest): source_id
            for _, location, stamp, digest, source_id, is_unsampled, is_replacement in rows
            if is_unsampled and not is_replacement
        }

    def has_related_image(self, source_id: str, location: str, fingerprint: Fingerprint) -> bool:
        """Return whether any image has this id, location, stamp or digest."""
        condition = "source_id = ? OR location = ? OR stamp = ? OR digest = nullif(?, '')"
        query = f"SELECT 1 FROM images WHERE {condition} LIMIT 1"
        return bool(self._fetch_rows(query, source_id, os.fsencode(location), *fingerprint))

    def load_all_keys(self, max_count: int) -> set[str] | None:
        """Return every id, location, stamp and digest; None for more than `max_count` images."""
        if self._fetch_rows("SELECT count(*) FROM images")[0][0] > max_count:
            return None
        rows = self._fetch_rows("SELECT source_id, location, stamp, digest FROM images")
        return {os.fsdecode(value) for row in rows for value in row if value}

    def save_images(self, images: Iterable[KnownImage], *, overwrite: bool) -> None:
        rows = [
            (
                image.source_id,
                os.fsencode(image.location),
                *image.fingerprint,
                image.samples and json.dumps(asdict(image.samples)),
                image.is_replacement,
            )
            for image in images
        ]
        if rows:
            statement = f"INSERT OR {'REPLACE' if overwrite else 'IGNORE'} INTO images"
            has_samples = any(samples_json for *_, samples_json, _ in rows)
            with self._open_transaction(durable=has_samples) as connection:
                connection.executemany(f"{statement} VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _select_images(self, condition: str, *parameters: str | bytes) -> list[KnownImage]:
        query = f"SELECT * FROM images WHERE {condition} ORDER BY rowid DESC"
        return [
            KnownImage(
                source_id,
                os.fsdecode(location),
                Fingerprint(stamp, digest),
                samples_json and ImageSamples(**json.loads(samples_json)),
                bool(is_replacement),
            )
            for source_id, location, stamp, digest, samples_json, is_replacement in (
                self._fetch_rows(query, *parameters)
            )
        ]
