"""Stored work whose image is not served: who may see it, and relinking or deleting it."""

import os
import time
from collections.abc import Hashable, Mapping
from datetime import timedelta
from typing import Any

from napari_biotensor.errors import InvalidRequestError, NotFoundError, UploadError
from napari_biotensor.protocol import source_urls, wire_pb2
from napari_biotensor.protocol.array_ids import (
    FIELDS_MARKER,
    SCRATCH_SOURCE_ID,
    get_field,
    get_short_name,
    get_source_id,
    is_label_set_id,
    make_array_id,
)
from napari_biotensor.protocol.locations import get_public_location
from napari_biotensor.protocol.series.pattern import location_exists
from napari_biotensor.protocol.upload_names import fold_array_id
from napari_biotensor.server.discovery.roots import make_location_url
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.identity.database import ImageDatabase
from napari_biotensor.server.identity.match_context import group_by
from napari_biotensor.server.identity.version_1_work import migrate_unsampled_work
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.stored_work import ImageWork
from napari_biotensor.server.storage.upload_store import UploadStore

_MAX_CANDIDATES = 10


class UnattachedWorkService:
    """Work is unattached if its image's file is missing, or holds another image.

    It is visible only if that file was inside a served root. A personal server, whose roots come
    and go, also shows the work of every other missing file.
    """

    def __init__(
        self,
        sources: SourceRegistry,
        images: ImageDatabase,
        uploads: UploadStore,
        annotations: AnnotationStore,
        *,
        is_personal: bool,
    ) -> None:
        self._sources = sources
        self._images = images
        self._uploads = uploads
        self._annotations = annotations
        self._is_personal = is_personal

    def is_upload_visible(self, array_id: str) -> bool:
        """Return whether this server may reveal or change the uploads of this id's source."""
        source_id = get_source_id(array_id)
        if source_id == SCRATCH_SOURCE_ID or self._sources.get_source(source_id):
            return True
        source_url = self._uploads.find_source_url(source_id)
        return source_url is not None and self._is_visible(
            self._find_last_location(source_id, source_url)
        )

    def list_entries(self) -> list[dict[str, Any]]:
        """Return the reply to the action `unattached_work`."""
        unattached = self._find_unattached()
        sources_by_key = group_by(
            self._sources.list_sources() if unattached else (),
            lambda source: (source.record.fingerprint.digest, os.path.basename(source.record.path)),
        )
        return [self._build_entry(*item, sources_by_key) for item in sorted(unattached.items())]

    def relink_work(self, owner_id: str, image_id: str) -> None:
        """Attach the work of `owner_id` to the scanned image `image_id`."""
        work = self._require_work(owner_id)
        source = self._sources.get_source(get_source_id(image_id))
        tensor = source and _find_tensor(source, get_field(image_id))
        if not (source and tensor) or is_label_set_id(image_id):
            raise InvalidRequestError(
                f"Work can be relinked only to an image in a file; got {image_id!r}.", "bad_target"
            )
        if mismatch := work.find_mismatched_label_set(tensor):
            raise InvalidRequestError(
                f"The label set {get_short_name(mismatch.array_id)!r} of shape "
                f"{tuple(mismatch.layout['shape'])} does not fit an image of shape "
                f"{tuple(tensor['shape'])}: choose another image.",
                "bad_target",
            )

        def make_new_id(array_id: str) -> str:
            suffix = array_id.removeprefix(owner_id)
            return (source.source_id if suffix.startswith(FIELDS_MARKER) else image_id) + suffix

        upload_ids = {upload.array_id: make_new_id(upload.array_id) for upload in work.uploads}
        taken_ids = {
            *(fold_array_id(tensor["array_id"]) for tensor in source.list_catalog_tensors()),
            *(
                fold_array_id(upload.array_id)
                for upload in self._uploads.list_uploads(source.source_id)
            ),
        }
        for new_id in upload_ids.values():
            if fold_array_id(new_id) in taken_ids:
                raise UploadError(
                    f"The image already has an upload named {get_short_name(new_id)!r}: "
                    "discard that one first.",
                    "name_taken",
                )
        self._sources.sample_images(source.source_id, [tensor["field"]])
        migrate_unsampled_work(
            owner_id,
            source.record,
            tensor["field"],
            self._sources.match_context,
            self._uploads,
            self._annotations,
        )
        # If the server dies between these two, the annotations are still listed as unattached.
        source_url = make_location_url(source.record.path)
        self._uploads.rename_uploads(upload_ids, source_url)
        annotated_ids = (tensor.array_id for tensor in work.annotated_tensors)
        self._annotations.move_rois({old: make_new_id(old) for old in annotated_ids}, source_url)

    def delete_work(self, owner_id: str) -> None:
        work = self._require_work(owner_id)
        for upload in work.uploads:
            self._uploads.discard_upload(upload, "Its image was gone, and it was deleted.")
        for tensor in work.annotated_tensors:
            self._annotations.forget_tensor(tensor.array_id)

    def prune_rois(self, unseen_days: int, *, apply: bool) -> wire_pb2.RoiPruneResult:
        """List the unattached annotations not served for `unseen_days`; `apply` deletes them."""
        result = wire_pb2.RoiPruneResult()
        max_seen_time = (time.time() - timedelta(days=1).total_seconds() * unseen_days) * 1000
        for work in self._find_unattached().values():
            for array_id, source_url, roi_count in work.annotated_tensors:
                seen_time = self._annotations.get_last_seen_time(array_id)
                if seen_time > max_seen_time:
                    continue
                result.unseen.add(
                    array_id=array_id,
                    source_url=source_url,
                    count=roi_count,
                    last_seen_at_unix_ms=seen_time,
                )
                if apply:
                    self._annotations.forget_tensor(array_id)
                    result.deleted += roi_count
        return result

    def _find_unattached(self) -> dict[str, ImageWork]:
        """Return the visible unattached work, by owner id."""
        unattached = {}
        for source_id, images in self._sources.match_context.load_work().items():
            source = self._sources.get_source(source_id)
            for owner_id, work in images.items():
                if source is None:
                    is_listed = self._is_visible(
                        self._find_last_location(source_id, work.source_url)
                    )
                else:
                    is_resolved = source.record.unresolved_reason is None
                    is_listed = is_resolved and not _find_tensor(source, get_field(owner_id))
                if is_listed:
                    unattached[owner_id] = work
        return unattached

    def _require_work(self, owner_id: str) -> ImageWork:
        if work := self._find_unattached().get(owner_id):
            return work
        raise NotFoundError(f"There is no unattached work {owner_id!r}.", "unknown_work")

    def _find_last_location(self, source_id: str, source_url: str) -> str:
        """Return the last path or URL of a source. For work of version 1, only its URL is known."""
        image = self._images.find_image(source_id)
        return image.location if image else source_urls.parse_file_url(source_url) or source_url

    def _is_visible(self, location: str) -> bool:
        roots = self._sources.roots
        if location.startswith(source_urls.ADDED_ROOT_PREFIX):
            return self._is_personal
        if "://" in location:
            return any(get_public_location(root.location) == location for root in roots)
        is_served = any(root.contains_path(location) for root in roots)
        return is_served or (self._is_personal and not location_exists(location))

    def _build_entry(
        self,
        owner_id: str,
        work: ImageWork,
        sources_by_key: Mapping[Hashable, list[RegisteredSource]],
    ) -> dict[str, Any]:
        location = self._find_last_location(get_source_id(owner_id), work.source_url)
        if location.startswith(source_urls.ADDED_ROOT_PREFIX):
            status = "unknown"
        else:
            status = "replaced" if "://" in location or location_exists(location) else "missing"
        image = self._images.find_image(get_source_id(owner_id))
        digest = image.fingerprint.digest if image else ""
        keys = filter(None, [digest, os.path.basename(location)])
        candidates = {
            make_array_id(source.source_id, tensor["field"]): source.url
            for key in keys
            for source in sources_by_key.get(key, ())[:_MAX_CANDIDATES]
            if (tensor := _find_tensor(source, get_field(owner_id)))
            and not work.find_mismatched_label_set(tensor)
        }
        return {
            "image_id": owner_id,
            "source_url": make_location_url(location),
            "status": status,
            "upload_ids": [upload.array_id for upload in work.uploads],
            "annotation_count": sum(tensor.roi_count for tensor in work.annotated_tensors),
            "candidates": candidates,
        }


def _find_tensor(source: RegisteredSource, field: str) -> dict[str, Any] | None:
    """Return the entry of `field` in the source's record. An empty field selects the first."""
    matches = (tensor for tensor in source.record.tensors if not field or tensor["field"] == field)
    return next(matches, None)
