"""The served sources by id and by path."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import RLock
from typing import Any

from napari_biotensor.errors import NotFoundError, ReadError, UploadError
from napari_biotensor.formats.model import Dataset, Tensor
from napari_biotensor.protocol.array_ids import get_field, make_array_id
from napari_biotensor.protocol.locations import get_public_location
from napari_biotensor.server.discovery.fingerprints import read_stamp
from napari_biotensor.server.discovery.indexing import is_cloud_placeholder
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.identity.database import ImageDatabase, KnownImage
from napari_biotensor.server.identity.match_context import MatchContext
from napari_biotensor.server.identity.matcher import ImageMatcher
from napari_biotensor.server.identity.quick_matcher import QuickMatcher
from napari_biotensor.server.identity.samples import take_samples
from napari_biotensor.server.storage.stored_work import WorkBySource

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RegisteredSource:
    """A source's id, record and catalog URL."""

    source_id: str
    record: SourceRecord
    url: str
    # Stays the same object while a dataset that is open can detect every change by itself.
    revision: object

    def list_catalog_tensors(self, *, is_virtual: bool = False) -> list[dict[str, Any]]:
        """Return its entries in the column `tensors` or `virtual_tensors` of the catalog."""
        return [
            {"array_id": make_array_id(self.source_id, tensor["field"])}
            | {key: tensor[key] for key in ("dim_labels", "shape", "dtype")}
            for tensor in self.record.tensors
            if ("is_virtual" in tensor) == is_virtual
        ]


class SourceRegistry:
    """Gives each record its id. `on_change` receives each added, changed or removed id."""

    def __init__(
        self,
        images: ImageDatabase,
        indexer: IsolatedIndexer,
        load_work: Callable[[], WorkBySource],
        on_change: Callable[[str], None],
        migrate_work: Callable[[str, Tensor], None],
    ) -> None:
        self.roots: tuple[ServedRoot, ...] = ()
        self.match_context = MatchContext(images, load_work, self._open_dataset, self._find_record)
        self._images = images
        self._indexer = indexer
        self._on_change = on_change
        self._migrate_work = migrate_work
        # Held from a decision about ids until it is saved and in effect.
        self._identity_lock = RLock()
        self._lock = RLock()
        self._sources_by_id: dict[str, RegisteredSource] = {}
        self._ids_by_path: dict[str, str] = {}
        # Written together, because a transaction for each would slow a first scan.
        self._unsaved_images: list[KnownImage] = []
        # By source id: the signature of the sampled files when `verify_samples` last acted.
        self._verified_signatures: dict[str, str] = {}

    def get_source(self, source_id: str) -> RegisteredSource | None:
        return self._sources_by_id.get(source_id)

    def get_source_at(self, path: str) -> RegisteredSource | None:
        return self._sources_by_id.get(self._ids_by_path.get(path, ""))

    def require_source(self, source_id: str) -> RegisteredSource:
        if source := self.get_source(source_id):
            return source
        image = self._images.find_image(source_id)
        if image and image.samples and self.get_source_at(image.location):
            raise NotFoundError(
                "Another image has replaced the file of this one: open it from the catalog. "
                "Labels and annotations of the earlier image are kept as unattached work.",
                "unknown_source",
            )
        raise NotFoundError(f"The server has no file with the id {source_id!r}.", "unknown_source")

    def list_sources(self) -> list[RegisteredSource]:
        return list(self._sources_by_id.values())

    def is_known_file(self, path: str) -> bool:
        """Return whether the file at `path` has been served before, under any path, as it is."""
        return bool(self._images.list_by_stamp(read_stamp(path)))

    def register_if_certain(
        self, record: SourceRecord, url: str, matcher: QuickMatcher
    ) -> RegisteredSource | None:
        """Register `record`, unless its id depends on the rest of the scan."""
        with self._identity_lock:
            if source_id := matcher.find_preloaded_id(record):
                return self._put_source(source_id, record, url)
            image = matcher.create_unrelated_image(record)
            if image:
                self._unsaved_images.append(image)
            image = image or matcher.find_unchanged_image(record)
            return self._put_source(image.source_id, record, url) if image else None

    def register_sources(
        self, entries: Sequence[tuple[SourceRecord, str]]
    ) -> list[RegisteredSource]:
        """Register records with their URLs, and save all ids."""
        urls_by_path = {record.path: url for record, url in entries}
        with self._identity_lock:
            unsaved_images, self._unsaved_images = self._unsaved_images, []
            self._save_images(unsaved_images, overwrite=False)
            if not entries:
                return []
            matches = ImageMatcher(self.match_context).match_records(
                record for record, _ in entries
            )
            self._save_images((match.image for match in matches), overwrite=True)
            return [
                self._put_source(image.source_id, record, urls_by_path[record.path])
                for record, image in matches
            ]

    def mark_failed(self, source: RegisteredSource, record: SourceRecord) -> None:
        """Replace the record of `source` with an unresolved one, if it is still at that path."""
        with self._lock:
            if self._ids_by_path.get(record.path) == source.source_id:
                self._put_source(source.source_id, record, source.url)

    def remove_path(self, path: str) -> RegisteredSource | None:
        """Remove the source at `path`, and return it."""
        with self._lock:
            source = self._sources_by_id.pop(self._ids_by_path.pop(path, ""), None)
        if source:
            self._on_change(source.source_id)
        return source

    def sample_images(self, source_id: str, fields: Iterable[str]) -> None:
        """Store samples of the tensors `fields`. This must precede storing work for them."""
        with self._identity_lock:
            record = self.require_source(source_id).record
            image = self._images.find_image(source_id)
            sampled_fields = set(image.samples.tensors) if image and image.samples else set()
            # An upload that is not a label set belongs to the source, and so to its first tensor.
            first_field = record.tensors[0]["field"] if record.tensors else ""
            new_fields = {field or first_field for field in fields} - sampled_fields
            if new_fields & {tensor["field"] for tensor in record.tensors}:
                dataset = self._open_dataset(record)
                # Any work that an image has before it is sampled is from version 1.
                for tensor in dataset.tensors:
                    if tensor.field in new_fields:
                        self._migrate_work(make_array_id(source_id, tensor.field), tensor)
                samples = take_samples(dataset, sampled_fields | new_fields)
                location = get_public_location(record.path)
                image = KnownImage(source_id, location, record.fingerprint, samples)
                self._images.save_images([image], overwrite=True)

    def verify_samples(self) -> None:
        """Identify stores again whose sampled chunks have changed, and sample adopted images."""
        for image in self._images.list_sampled_images():
            source = self.get_source_at(image.location)
            if not (source and image.samples) or source.record.is_remote:
                continue
            signature = image.samples.read_signature(image.location)
            known_signatures = (
                image.samples.signature,
                self._verified_signatures.get(image.source_id),
            )
            if signature not in known_signatures and not source.record.is_outdated():
                self._verified_signatures[image.source_id] = signature
                self.register_sources([(source.record, source.url)])
        self.sample_adopted_images()

    def sample_adopted_images(self) -> None:
        """Sample the images whose work version 1 has stored."""
        for source_id, work in self.match_context.load_work().items():
            source = self.get_source(source_id)
            if source and not source.record.is_outdated():
                with suppress(NotFoundError, ReadError, UploadError):  # It is tried again later.
                    self.sample_images(source_id, map(get_field, work))

    def _put_source(self, source_id: str, record: SourceRecord, url: str) -> RegisteredSource:
        source = RegisteredSource(source_id, record, url, revision=object())
        with self._lock:
            if previous := self._sources_by_id.get(source_id):
                del self._ids_by_path[previous.record.path]
                if _can_stay_open(previous.record, record):
                    source = replace(source, revision=previous.revision)
            replaced = self._sources_by_id.pop(self._ids_by_path.get(record.path, ""), None)
            self._sources_by_id[source_id] = source
            self._ids_by_path[record.path] = source_id
        if replaced:
            self._on_change(replaced.source_id)
        self._on_change(source_id)
        return source

    def _save_images(self, images: Iterable[KnownImage], *, overwrite: bool) -> None:
        try:
            self._images.save_images(images, overwrite=overwrite)
        except UploadError as error:  # The same ids are derived again from the older rows.
            logger.debug("%s", error)

    def _find_record(self, source_id: str) -> SourceRecord | None:
        source = self.get_source(source_id)
        return source.record if source else None

    def _open_dataset(self, record: SourceRecord) -> Dataset:
        if os.path.isfile(record.path) and is_cloud_placeholder(record.path):
            raise ReadError("The image's files are in the cloud: resolve it first.")
        return self._indexer.open_dataset(record, self.roots, on_failure=lambda _: None).dataset


def _can_stay_open(old_record: SourceRecord, new_record: SourceRecord) -> bool:
    """An open dataset detects changes to its files, but not a new member file."""
    return (
        old_record.path == new_record.path
        and old_record.unresolved_reason == new_record.unresolved_reason
        and set(new_record.members) <= set(old_record.members)
    )
