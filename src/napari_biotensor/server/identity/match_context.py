"""What the matchers consult, and the tests that they share."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from napari_biotensor.formats.model import Dataset
from napari_biotensor.protocol.locations import get_public_location
from napari_biotensor.server.discovery.fingerprints import read_stamp
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.identity.database import ImageDatabase, KnownImage
from napari_biotensor.server.storage.stored_work import WorkBySource

T = TypeVar("T")


@dataclass(frozen=True)
class MatchContext:
    """The inputs of one scan. `dataclasses.replace` makes a copy without the cached values."""

    database: ImageDatabase
    load_work: Callable[[], WorkBySource]
    open_dataset: Callable[[SourceRecord], Dataset]
    # Returns the record that is being served under a source id.
    find_record: Callable[[str], SourceRecord | None]

    def is_served_elsewhere(self, source_id: str, record: SourceRecord) -> bool:
        """Return whether the file of `source_id` is still served, under another path."""
        served = self.find_record(source_id)
        return (
            served is not None
            and served.path != record.path
            and read_stamp(served.path) == served.fingerprint.stamp
        )

    @cached_property
    def work(self) -> WorkBySource:
        return self.load_work()

    @cached_property
    def sampled_images_by_key(self) -> dict[Hashable, list[KnownImage]]:
        images = self.database.list_sampled_images()
        return group_by(images, lambda image: get_move_keys(image.location, image))


def make_source_id(format_name: str, path: str, generation: int = 0) -> str:
    """Return the id of the first image at `path`, or with a `generation`, of a later one."""
    key = os.fsencode(path) + (b"\0%d" % generation if generation else b"")
    return f"{format_name}_{hashlib.sha256(key).hexdigest()[:12]}"


def get_location(record: SourceRecord) -> str:
    return get_public_location(record.path)


def get_move_keys(
    path: str, source: SourceRecord | KnownImage, *, by_time: bool = False
) -> set[Hashable]:
    """Return the name and the inode or modification time, either of which a move may keep."""
    fingerprint = source.fingerprint
    return {
        (os.path.basename(path),),
        fingerprint.modification_time if by_time else fingerprint.inode,
    }


def has_current_samples(image: KnownImage, record: SourceRecord) -> bool:
    """Return whether the sampled files are unchanged, so that no pixels need to be read."""
    samples = image.samples
    return (
        samples is not None
        and not record.is_remote
        and samples.read_signature(record.path) == samples.signature
        and (record.unresolved_reason is not None or samples.fits_record(record))
    )


def group_by(
    items: Iterable[T], get_keys: Callable[[T], Iterable[Hashable]]
) -> dict[Hashable, list[T]]:
    groups = defaultdict(list)
    for item in items:
        for key in get_keys(item):
            groups[key].append(item)
    return dict(groups)
