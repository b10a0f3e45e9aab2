"""The two common cases, which need neither pixels nor the rest of the scan: unchanged, and new."""

from dataclasses import replace

from napari_biotensor.server.discovery.fingerprints import Fingerprint
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.identity.database import KnownImage
from napari_biotensor.server.identity.match_context import (
    MatchContext,
    get_location,
    get_move_keys,
    has_current_samples,
    make_source_id,
)

_LOOKUPS_PER_LOAD = 256
# One query takes as long as loading this many rows.
_ROWS_PER_LOOKUP = 10


class QuickMatcher:
    """Matches the sources of one scan where the result is certain. It writes nothing."""

    def __init__(self, context: MatchContext) -> None:
        self._context = replace(context)
        self._database = context.database
        self._lookup_count = 0
        self._all_keys: set[str] | None = None
        self._preloaded_ids: dict[tuple[str, str, str], str] = {}

    def preload_directory(self, directory: str) -> None:
        """Prepare `find_preloaded_id` for the files below `directory`, with a single query."""
        self._preloaded_ids |= self._database.load_unsampled_ids(directory)

    def find_preloaded_id(self, record: SourceRecord) -> str | None:
        """Return the id of a preloaded file that has not changed."""
        source_id = self._preloaded_ids.get((record.path, *record.fingerprint))
        return (
            None
            if source_id is None or self._context.is_served_elsewhere(source_id, record)
            else source_id
        )

    def find_unchanged_image(self, record: SourceRecord) -> KnownImage | None:
        """Return the image that was last seen at the record's path, if it is certainly the same."""
        for image in self._database.list_by_location(record.path)[:1]:
            is_settled = (
                has_current_samples(image, record) if image.samples else not image.is_replacement
            )
            is_unchanged = is_settled and image.fingerprint == record.fingerprint
            if is_unchanged and not self._context.is_served_elsewhere(image.source_id, record):
                return image
        return None

    def create_unrelated_image(self, record: SourceRecord) -> KnownImage | None:
        """Return a new image, if nothing suggests that the record is a known one."""
        source_id, location = make_source_id(record.format_name, record.path), get_location(record)
        is_related = (
            source_id in self._context.work
            or any(
                key in self._context.sampled_images_by_key
                for key in get_move_keys(record.path, record)
            )
            or self._has_related_image(source_id, location, record.fingerprint)
            or self._context.is_served_elsewhere(source_id, record)
        )
        return None if is_related else KnownImage(source_id, location, record.fingerprint)

    def _has_related_image(self, source_id: str, location: str, fingerprint: Fingerprint) -> bool:
        self._lookup_count += 1
        # In a long scan, loading all keys costs less than a query for each file.
        if self._all_keys is None and self._lookup_count % _LOOKUPS_PER_LOAD == 0:
            self._all_keys = self._database.load_all_keys(_ROWS_PER_LOOKUP * self._lookup_count)
        if self._all_keys is None:
            return self._database.has_related_image(source_id, location, fingerprint)
        return not self._all_keys.isdisjoint((source_id, location, *fingerprint))
