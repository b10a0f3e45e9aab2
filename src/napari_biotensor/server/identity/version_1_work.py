"""Work of version 1 that passes to another source id before its image has been served."""

from napari_biotensor.protocol.array_ids import get_field, get_source_id
from napari_biotensor.server.discovery.records import SourceRecord
from napari_biotensor.server.identity.match_context import MatchContext
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.layout_migration import migrate_work
from napari_biotensor.server.storage.upload_store import UploadStore


def migrate_unsampled_work(
    owner_id: str,
    record: SourceRecord,
    field: str,
    context: MatchContext,
    uploads: UploadStore,
    annotations: AnnotationStore,
) -> None:
    """Migrate the work of `owner_id` to the indices of the tensor `field` of `record`.

    The work of an image that has samples in `context.database` has been migrated already.
    """
    image = context.database.find_image(get_source_id(owner_id))
    if image and image.samples and get_field(owner_id) in image.samples.tensors:
        return
    if any(entry["field"] == field and "former_label_shape" in entry for entry in record.tensors):
        for tensor in context.open_dataset(record).tensors:
            if tensor.field == field:
                migrate_work(owner_id, tensor, uploads, annotations)
