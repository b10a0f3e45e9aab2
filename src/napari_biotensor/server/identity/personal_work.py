"""Personal work on the images of a shared server, which is private unless it is copied."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from napari_biotensor.protocol.array_ids import get_field, get_source_id, make_array_id
from napari_biotensor.server.discovery.source_registry import SourceRegistry
from napari_biotensor.server.identity.database import ImageDatabase
from napari_biotensor.server.identity.matcher import ImageMatcher
from napari_biotensor.server.identity.quick_matcher import QuickMatcher
from napari_biotensor.server.identity.version_1_work import migrate_unsampled_work
from napari_biotensor.server.storage import upload_database
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.scratch_scope import ScratchScope
from napari_biotensor.server.storage.stored_work import WorkBySource, group_work
from napari_biotensor.server.storage.upload_database import READY, UploadDatabase
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.storage.work_import import import_work

logger = logging.getLogger(__name__)


def share_personal_work(
    directory: Path,
    sources: SourceRegistry,
    uploads: UploadDatabase,
    annotations: AnnotationStore,
    *,
    should_copy: bool,
) -> None:
    """Report the work in the personal `directory` whose image is served, or copy it."""
    work = _load_work(directory) if (directory / upload_database.FILE_NAME).exists() else {}
    shared_ids = _match_sources(directory, work, sources) if work else {}
    image_count = sum(len(work[source_id]) for source_id in shared_ids)
    subject = f"{image_count} served image{'' if image_count == 1 else 's'}"
    if not should_copy:
        if shared_ids:
            logger.warning(
                "Your own labels or annotations on %s are private. "
                "To share a copy of them, add --copy-personal-work.",
                subject,
            )
        return

    def map_id(array_id: str) -> str | None:
        shared_id = shared_ids.get(get_source_id(array_id))
        return shared_id and make_array_id(shared_id, get_field(array_id))

    for personal_id, shared_id in shared_ids.items():
        sources.sample_images(shared_id, map(get_field, work[personal_id]))
    if shared_ids:
        _migrate_version_1_work(directory, work, shared_ids, sources)
        import_work(directory, uploads, annotations, map_id, move_stores=False)
    logger.warning("Your own labels and annotations on %s are copied into the share.", subject)


def _load_work(directory: Path) -> WorkBySource:
    with (
        closing(UploadDatabase(directory)) as uploads,
        closing(AnnotationStore(directory)) as annotations,
    ):
        ready_uploads = [upload for upload in uploads.list_uploads() if upload.state == READY]
        return group_work(ready_uploads, annotations)


def _migrate_version_1_work(
    directory: Path, work: WorkBySource, shared_ids: dict[str, str], sources: SourceRegistry
) -> None:
    """Migrate the personal work as its own server would, because the copies never are."""
    with (
        closing(ImageDatabase(directory)) as images,
        closing(AnnotationStore(directory)) as annotations,
        closing(
            UploadStore(directory, ScratchScope("", ()), annotations, lambda _: None)
        ) as uploads,
    ):
        context = replace(sources.match_context, database=images)
        for personal_id, shared_id in shared_ids.items():
            record = sources.require_source(shared_id).record
            for owner_id in work[personal_id]:
                field = get_field(owner_id)
                migrate_unsampled_work(owner_id, record, field, context, uploads, annotations)


def _match_sources(directory: Path, work: WorkBySource, sources: SourceRegistry) -> dict[str, str]:
    """Return the shared id of each served source in `work`, by its personal id."""
    served = {source.record.path: source for source in sources.list_sources()}
    with closing(ImageDatabase(directory)) as images:
        context = replace(
            sources.match_context,
            database=images,
            load_work=lambda: work,
            find_record=lambda _: None,
        )
        quick_matcher = QuickMatcher(context)
        records = (source.record for source in served.values() if source.record.tensors)
        matches = ImageMatcher(context).match_records(
            record for record in records if not quick_matcher.create_unrelated_image(record)
        )
    return {
        image.source_id: served[record.path].source_id
        for record, image in matches
        if image.source_id in work and record.tensors
    }
