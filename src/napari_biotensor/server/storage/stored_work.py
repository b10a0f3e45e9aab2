"""Uploads and annotations together, grouped by the image that they belong to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from napari_biotensor.core.label_sets import fits_image
from napari_biotensor.protocol.array_ids import (
    SCRATCH_SOURCE_ID,
    get_image_id,
    get_owner_id,
    get_source_id,
)
from napari_biotensor.server.storage.annotations import AnnotatedTensor, AnnotationStore
from napari_biotensor.server.storage.upload_database import UploadRecord


@dataclass
class ImageWork:
    """The work whose array ids have the same `get_owner_id`."""

    uploads: list[UploadRecord] = field(default_factory=list)
    annotated_tensors: list[AnnotatedTensor] = field(default_factory=list)

    @property
    def source_url(self) -> str:
        """The URL that the source had when the work was stored."""
        return (self.uploads or self.annotated_tensors)[0].source_url

    def find_mismatched_label_set(self, tensor: Mapping[str, Any]) -> UploadRecord | None:
        """Return a label set that cannot belong to `tensor`, an entry of `SourceRecord.tensors`."""
        mismatches = (
            upload
            for upload in self.uploads
            if get_image_id(upload.array_id) == get_owner_id(upload.array_id)
            and list(upload.layout["shape"]) != tensor.get("former_label_shape")
            and not fits_image(upload.layout["shape"], tensor["dim_labels"], tensor["shape"])
        )
        return next(mismatches, None)


# By source id, then by owner id.
WorkBySource = dict[str, dict[str, ImageWork]]


def group_work(uploads: list[UploadRecord], annotations: AnnotationStore) -> WorkBySource:
    """Group `uploads` and all annotations, except those of the scratch space."""
    work: WorkBySource = defaultdict(lambda: defaultdict(ImageWork))
    for upload in uploads:
        work[get_source_id(upload.array_id)][get_owner_id(upload.array_id)].uploads.append(upload)
    for tensor in annotations.list_tensors():
        image_work = work[get_source_id(tensor.array_id)][get_owner_id(tensor.array_id)]
        image_work.annotated_tensors.append(tensor)
    return {
        source_id: dict(images)
        for source_id, images in work.items()
        if not source_id.startswith(SCRATCH_SOURCE_ID)
    }
