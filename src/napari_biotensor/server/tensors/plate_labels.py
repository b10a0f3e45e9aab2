"""The label sets of a plate that combine those uploaded to its fields under one name."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cachedmethod

from napari_biotensor.core.label_sets import get_label_set_layout
from napari_biotensor.core.member_layout import parse_layout
from napari_biotensor.formats.level_composition import convert_tensor
from napari_biotensor.formats.virtual.composition import MemberImage, tile_images
from napari_biotensor.protocol.array_ids import (
    LABELS_MARKER,
    PLATE_FIELD,
    get_field,
    get_image_id,
    get_short_name,
    get_source_id,
    make_array_id,
)
from napari_biotensor.server.discovery.source_registry import RegisteredSource
from napari_biotensor.server.storage.upload_database import UploadRecord
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors.content_version import ContentVersion, make_stale_error
from napari_biotensor.server.tensors.served_tensor import ServedTensor, add_label_source

_MAX_OPEN_LABEL_SETS = 8


def group_field_uploads(
    source: RegisteredSource, ready_uploads: list[UploadRecord]
) -> dict[str, list[UploadRecord]]:
    """Return the uploads by the id of their plate's set, unless another tensor has that id."""
    groups: dict[str, list[UploadRecord]] = defaultdict(list)
    if not ready_uploads or source.record.source_type != "ome-zarr-hcs":
        return groups
    fields = {tensor["field"] for tensor in source.record.tensors}
    taken_fields = fields | {get_field(upload.array_id) for upload in ready_uploads}
    for upload in ready_uploads if PLATE_FIELD in fields else ():
        image_field = get_field(get_image_id(upload.array_id))
        field = f"{PLATE_FIELD}{LABELS_MARKER}{get_short_name(upload.array_id)}"
        if image_field in fields and image_field != PLATE_FIELD and field not in taken_fields:
            groups[make_array_id(source.source_id, field)].append(upload)
    return groups


def list_catalog_entries(
    source: RegisteredSource, ready_uploads: list[UploadRecord]
) -> list[dict[str, Any]]:
    """Return the entries of these label sets in the catalog's column `virtual_tensors`."""
    entries = []
    for array_id, uploads in group_field_uploads(source, ready_uploads).items():
        plate = next(tensor for tensor in source.record.tensors if tensor["field"] == PLATE_FIELD)
        dim_labels, shape = get_label_set_layout(plate["dim_labels"], plate["shape"])
        dtype = _get_common_dtype(uploads).str
        entries.append(
            {"array_id": array_id, "dim_labels": dim_labels, "shape": shape, "dtype": dtype}
        )
    return entries


class _UploadsVersion(ContentVersion):
    """Current as long as `compute_token` has the same result."""

    def __init__(self, token: bytes, compute_token: Callable[[], bytes]) -> None:
        super().__init__(token)
        self._compute_token = compute_token

    def is_current(self, token: bytes) -> bool:
        return super().is_current(token) and token == self._compute_token()


class PlateLabelSets:
    """Assembles those label sets on request."""

    def __init__(self, uploads: UploadStore) -> None:
        self._uploads = uploads
        self._lock = Lock()
        self._cache: LRUCache[object, ServedTensor | None] = LRUCache(_MAX_OPEN_LABEL_SETS)

    def find_tensor(
        self, array_id: str, source: RegisteredSource, open_plate: Callable[[str], ServedTensor]
    ) -> ServedTensor | None:
        """Return the label set `array_id`, or None if it is not one of these."""
        if not get_field(array_id).startswith(PLATE_FIELD + LABELS_MARKER):
            return None
        if not (uploads := self._list_uploads(array_id, source)):
            return None
        plate = open_plate(get_image_id(array_id))
        compute_token = partial(self._compute_token, array_id, source)
        return self._assemble_tensor(
            array_id, plate, uploads, _hash_uploads(source, uploads), compute_token
        )

    def _list_uploads(self, array_id: str, source: RegisteredSource) -> list[UploadRecord]:
        ready_uploads = self._uploads.list_ready_uploads(get_source_id(array_id))
        return group_field_uploads(source, ready_uploads).get(array_id, [])

    def _compute_token(self, array_id: str, source: RegisteredSource) -> bytes:
        # Another server may have deleted a member, which then reads as zeros.
        self._uploads.refresh_state()
        return _hash_uploads(source, self._list_uploads(array_id, source))

    @cachedmethod(
        lambda self: self._cache,
        lambda _, array_id, plate, uploads, token, compute_token: (array_id, plate, token),
        lambda self: self._lock,
    )
    def _assemble_tensor(
        self,
        array_id: str,
        plate: ServedTensor,
        uploads: list[UploadRecord],
        token: bytes,
        compute_token: Callable[[], bytes],
    ) -> ServedTensor | None:
        layout, dtype = parse_layout(plate.metadata), _get_common_dtype(uploads)
        assert layout
        boxes_by_field = dict(zip(layout.names, layout.boxes, strict=True))
        images, corners = [], []
        for upload in uploads:
            box = boxes_by_field.get(get_field(get_image_id(upload.array_id)))
            if (served := self._uploads.find_tensor(upload.array_id)) is None:
                raise make_stale_error()
            tensor = convert_tensor(served.tensor, dtype, lambda pixels: pixels.astype(dtype))
            image = MemberImage(tensor, plate.transform.select_axes(tensor.dim_labels), ())
            if box and image.plane_shape == box[2:]:
                images.append(image)
                corners.append(box[:2])
        if not images:
            return None
        plane_shape = MemberImage(plate.tensor, plate.transform, ()).plane_shape
        metadata = add_label_source({}, array_id)
        tensor = tile_images(
            get_field(array_id), images, corners, plane_shape, images[0].transform, metadata
        )
        return ServedTensor(
            array_id,
            plate.source_type,
            tensor,
            tensor.metadata,
            _UploadsVersion(token, compute_token),
        )


def _get_common_dtype(uploads: Iterable[UploadRecord]) -> np.dtype[Any]:
    dtype = np.result_type(*{upload.layout["dtype"] for upload in uploads})
    return dtype if dtype.kind in "biu" else np.dtype(np.int64)


def _hash_uploads(source: RegisteredSource, uploads: Iterable[UploadRecord]) -> bytes:
    text = " ".join([source.record.file_signature, *(upload.token for upload in uploads)])
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest().encode()
