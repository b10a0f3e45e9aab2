"""The rules that decide which known image, if any, a scanned source is.

A source keeps its id wherever it moves, so stored work and old links need no update. An image with
work is matched only on evidence that is unambiguous; otherwise its work becomes unattached.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from napari_biotensor.errors import ReadError
from napari_biotensor.protocol.array_ids import get_field
from napari_biotensor.protocol.series.pattern import location_exists
from napari_biotensor.server.discovery.fingerprints import read_stamp
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.identity.database import KnownImage
from napari_biotensor.server.identity.match_context import (
    MatchContext,
    get_location,
    get_move_keys,
    group_by,
    has_current_samples,
    make_source_id,
)
from napari_biotensor.server.identity.samples import Evidence, take_samples

# With more files that could be a moved and modified image, none is read.
_MAX_CANDIDATES = 16
# The number of trailing path components that can tell identical files apart.
_MAX_SUFFIX_LENGTH = 8


class Match(NamedTuple):
    """A scanned source, and the image that it is."""

    record: SourceRecord
    image: KnownImage


class ImageMatcher:
    """Matches the sources that `QuickMatcher` cannot. It writes nothing."""

    def __init__(self, context: MatchContext) -> None:
        self._context = replace(context)
        self._database = context.database
        # By path: the records that `match_records` has not matched yet.
        self._unmatched: dict[str, SourceRecord] = {}
        self._scanned_paths: set[str] = set()
        self._matches: dict[str, Match] = {}

    def match_records(self, records: Iterable[SourceRecord]) -> list[Match]:
        """Match `records` together, because one's file may have taken another's path."""
        self._unmatched = {record.path: record for record in records}
        self._scanned_paths = set(self._unmatched)
        self._matches = {}
        self._apply_rule(self._match_unmoved_file)
        self._match_renamed_files()
        self._apply_rule(self._match_rewritten_image)
        self._match_copied_files()
        self._match_moved_and_modified_images()
        self._apply_rule(self._match_overwritten_file)
        self._apply_rule(self._create_image)
        return list(self._matches.values())

    def _apply_rule(self, rule: Callable[[SourceRecord], None]) -> None:
        for record in list(self._unmatched.values()):
            rule(record)

    def _match_unmoved_file(self, record: SourceRecord) -> None:
        for image in self._list_free_images(record):
            is_provisional = image.is_replacement and not image.samples
            if image.fingerprint.is_same_file(record.fingerprint) and not is_provisional:
                self._match_same_file(record, image)

    def _match_renamed_files(self) -> None:
        groups = group_by(self._unmatched.values(), lambda record: [record.fingerprint.stamp])
        for record, *other_links in groups.values():
            images = [
                image
                for image in self._database.list_by_stamp(record.fingerprint.stamp)
                if self._is_free(image, record)
                and image.location != get_location(record)
                and image.fingerprint.is_same_file(record.fingerprint)
                and not _is_hard_link(image, record)
            ]
            # Several images have one location and stamp if a store's chunks were replaced.
            if not other_links and len({image.location for image in images}) == 1:
                for image in images:
                    self._match_same_file(record, image)

    def _match_same_file(self, record: SourceRecord, image: KnownImage) -> None:
        if not image.samples or has_current_samples(image, record):
            self._accept_match(record, image)
        else:  # Its chunks or other members may have been rewritten.
            self._match_by_pixels(record, image, Evidence.is_not_contradicted)

    def _match_rewritten_image(self, record: SourceRecord) -> None:
        for image in self._list_free_images(record):
            if not image.samples:
                continue
            # A file system may assign other inodes each time that it is mounted.
            is_remounted = (
                image.fingerprint.digest == record.fingerprint.digest
                and image.fingerprint.modification_time == record.fingerprint.modification_time
            )
            if is_remounted and has_current_samples(image, record):
                self._accept_match(record, image)
            else:
                self._match_by_pixels(record, image, Evidence.is_mostly_equal)

    def _match_copied_files(self) -> None:
        """Match files that were moved to another file system, where they have other inodes."""
        groups = group_by(self._unmatched.values(), lambda record: [record.fingerprint.digest])
        for records in groups.values():
            images = self._database.list_by_digest(records[0].fingerprint.digest)
            for record, image in _pair_copies(records, images):
                if not (self._is_free(image, record) and self._has_left_location(image)):
                    continue
                if image.samples:
                    self._match_by_pixels(record, image, Evidence.is_identical)
                elif not self._is_modified_in_place(record) and not get_move_keys(
                    image.location, image, by_time=True
                ).isdisjoint(get_move_keys(record.path, record, by_time=True)):
                    self._accept_match(record, image)

    def _is_modified_in_place(self, record: SourceRecord) -> bool:
        """A store that grows can come to resemble one that has been deleted."""
        images = self._database.list_by_location(get_location(record))[:1]
        return any(image.fingerprint.inode == record.fingerprint.inode for image in images)

    def _match_moved_and_modified_images(self) -> None:
        records_by_key = group_by(
            self._unmatched.values(), lambda record: get_move_keys(record.path, record)
        )
        images = {
            image.source_id: image
            for key in records_by_key
            for image in self._context.sampled_images_by_key.get(key, ())
        }
        pairs = []
        for image in images.values():
            candidates = {
                record.path: record
                for key in get_move_keys(image.location, image)
                for record in records_by_key.get(key, ())
                # The rule for copies has already refused a file with the same digest.
                if record.fingerprint.digest != image.fingerprint.digest
                and self._is_free(image, record)
            }
            if 0 < len(candidates) <= _MAX_CANDIDATES and self._has_left_location(image):
                pairs += [
                    (record, image)
                    for record in candidates.values()
                    if self._is_continuation(record, image)
                ]
        pairs_by_member = group_by(pairs, lambda pair: [pair[0].path, pair[1].source_id])
        for record, image in pairs:
            if len(pairs_by_member[record.path]) == len(pairs_by_member[image.source_id]) == 1:
                self._match_by_pixels(record, image, Evidence.is_extended)

    def _match_overwritten_file(self, record: SourceRecord) -> None:
        """Without stored work, new content at a path is a new version of the same source."""
        for image in self._database.list_by_location(get_location(record))[:1]:
            if not image.samples and self._is_free(image, record) and not record.is_remote:
                self._accept_match(record, image)

    def _create_image(self, record: SourceRecord) -> None:
        location = get_location(record)
        for generation in count():
            source_id = make_source_id(record.format_name, record.path, generation)
            image = self._database.find_image(source_id)
            if image and record.is_remote and not image.samples:
                break
            is_taken = (
                image
                or source_id in self._matches
                or self._context.is_served_elsewhere(source_id, record)
            )
            if not is_taken and self._can_adopt_work(source_id, record):
                break
        is_replacement = any(image.samples for image in self._list_free_images(record))
        image = KnownImage(source_id, location, record.fingerprint, None, is_replacement)
        self._accept_match(record, image)

    def _can_adopt_work(self, source_id: str, record: SourceRecord) -> bool:
        """Check work that version 1 stored, for which only the hash of its path is known."""
        tensors = {tensor["field"]: tensor for tensor in record.tensors}
        return not any(
            work.find_mismatched_label_set(tensors[get_field(owner_id)])
            for owner_id, work in self._context.work.get(source_id, {}).items()
            if get_field(owner_id) in tensors
        )

    def _match_by_pixels(
        self, record: SourceRecord, image: KnownImage, accepts: Callable[[Evidence], bool]
    ) -> None:
        """Accept the match if the pixels satisfy `accepts`.

        A source that cannot be read keeps the id of its path until it can.
        """
        assert image.samples
        if record.path not in self._unmatched:
            return
        if record.unresolved_reason is None:
            try:
                if image.samples.fits_record(record):
                    dataset = self._context.open_dataset(record)
                    if _is_supported(accepts, image.samples.compare_pixels(dataset)):
                        samples = take_samples(dataset, image.samples.tensors)
                        # Samples of a file that has changed again could be another image's.
                        samples = image.samples if record.is_outdated() else samples
                        self._accept_match(record, replace(image, samples=samples))
                return
            except ReadError as error:
                record = record.with_error(str(error))
        if image.location == get_location(record):
            del self._unmatched[record.path]
            self._matches[image.source_id] = Match(record, image)

    def _is_continuation(self, record: SourceRecord, image: KnownImage) -> bool:
        assert image.samples
        try:
            return image.samples.fits_record(record) and _is_supported(
                Evidence.is_extended,
                image.samples.compare_pixels(self._context.open_dataset(record)),
            )
        except ReadError:
            return False

    def _accept_match(self, record: SourceRecord, image: KnownImage) -> None:
        if self._unmatched.pop(record.path, None) is None:
            return
        location, fingerprint = get_location(record), record.fingerprint
        if not fingerprint.digest and fingerprint.stamp == image.fingerprint.stamp:
            fingerprint = image.fingerprint  # A cloud placeholder keeps the digest that it had.
        is_replacement = image.is_replacement and location == image.location
        self._matches[image.source_id] = Match(
            record,
            KnownImage(image.source_id, location, fingerprint, image.samples, is_replacement),
        )

    def _list_free_images(self, record: SourceRecord) -> list[KnownImage]:
        images = self._database.list_by_location(get_location(record))
        return [image for image in images if self._is_free(image, record)]

    def _is_free(self, image: KnownImage, record: SourceRecord) -> bool:
        return (
            image.source_id.startswith(f"{record.format_name}_")
            and image.source_id not in self._matches
            and not self._context.is_served_elsewhere(image.source_id, record)
        )

    def _has_left_location(self, image: KnownImage) -> bool:
        """Return whether its file is gone, or is known to hold another image."""
        if "://" in image.location:
            return False
        if not location_exists(image.location):
            return True
        latest_id = self._database.list_by_location(image.location)[0].source_id
        is_replaced = image.location in self._scanned_paths or latest_id != image.source_id
        return is_replaced and image.samples is not None


def _is_supported(accepts: Callable[[Evidence], bool], evidence: Sequence[Evidence]) -> bool:
    """Apply `accepts` to each tensor of a source. One that is still blank follows the others."""
    return all(map(accepts, [entry for entry in evidence if any(entry)] or evidence))


def _is_hard_link(image: KnownImage, record: SourceRecord) -> bool:
    """Return whether the file has both paths, other than through two mount points."""
    if read_stamp(image.location) != image.fingerprint.stamp:
        return False
    return os.path.isfile(record.path) and os.stat(record.path).st_nlink > 1


def _pair_copies(
    records: Sequence[SourceRecord], images: Sequence[KnownImage]
) -> list[tuple[SourceRecord, KnownImage]]:
    """Pair files of one digest, where the time and the end of the path leave no alternative."""
    if len(records) == len(images) == 1:
        return [(records[0], images[0])]

    def list_keys(path: str, source: SourceRecord | KnownImage) -> list[Hashable]:
        parts = PurePath(path).parts[::-1]
        time = source.fingerprint.modification_time
        return [(time, *parts[:length]) for length in range(min(len(parts), _MAX_SUFFIX_LENGTH))]

    records_by_key = group_by(records, lambda record: list_keys(record.path, record))
    images_by_key = group_by(images, lambda image: list_keys(image.location, image))
    pairs = {
        matching_records[0].path: (matching_records[0], images_by_key[key][0])
        for key, matching_records in records_by_key.items()
        if len(matching_records) == len(images_by_key.get(key, ())) == 1
    }
    return list(pairs.values())
