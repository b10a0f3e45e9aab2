"""The rows of the catalog tables `rois` and `roi_sets`."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from napari_biotensor.protocol.array_ids import get_source_id, make_array_id
from napari_biotensor.protocol.roi_geometry import compute_bounds, format_geometry
from napari_biotensor.server.catalog.tables import TableRow
from napari_biotensor.server.discovery.source_registry import RegisteredSource
from napari_biotensor.server.storage.annotations import AnnotationStore

_COPIED_FIELDS = ("roi_id", "set_name", "label", "props_json", "rev")


class ListedTensor(NamedTuple):
    """A served tensor with annotations."""

    storage_id: str
    array_id: str
    source_url: str


def iter_roi_rows(store: AnnotationStore, tensors: Iterable[ListedTensor]) -> Iterator[TableRow]:
    for storage_id, array_id, source_url in tensors:
        for message in store.read_rois(storage_id):
            updated_at = datetime.fromtimestamp(message.updated_at_unix_ms / 1000)
            yield {name: getattr(message, name) for name in _COPIED_FIELDS} | {
                "array_id": array_id,
                "source_id": get_source_id(array_id),
                "source_url": source_url,
                "shape_kind": message.roi.WhichOneof("shape"),
                "plane": dict(message.plane),
                "bbox": compute_bounds(message.roi),
                "geometry": format_geometry(message.roi),
                "drawn_against_version": message.drawn_against_version.hex() or None,
                "created_at": datetime.fromtimestamp(message.created_at_unix_ms / 1000),
                "updated_at": updated_at,
                "last_seen_at": updated_at,
            }


def iter_set_rows(
    store: AnnotationStore, tensors: Iterable[ListedTensor], sources: Iterable[RegisteredSource]
) -> Iterator[TableRow]:
    """Yield the stored sets of `tensors`, and the sets in the files of `sources`."""
    counts = [(tensor.array_id, store.count_by_set(tensor.storage_id)) for tensor in tensors]
    counts += [
        (make_array_id(source.source_id, entry["field"]), entry["roi_counts"])
        for source in sources
        for entry in source.record.tensors
        if "roi_counts" in entry
    ]
    for array_id, counts_by_set in counts:
        for set_name, count in counts_by_set.items():
            source_id = get_source_id(array_id)
            yield {
                "array_id": array_id,
                "source_id": source_id,
                "set_name": set_name,
                "count": count,
            }
