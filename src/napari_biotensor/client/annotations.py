"""Read, write and delete a tensor's annotations."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import flight

from napari_biotensor.client.catalog.queries import run_query
from napari_biotensor.client.tensor_info import describe_tensor
from napari_biotensor.client.transport.connection import BULK_TIMEOUT, Connection
from napari_biotensor.errors import InvalidRequestError, ReadError
from napari_biotensor.protocol import extensions, roi_rows, rois, wire_pb2
from napari_biotensor.protocol.array_ids import get_source_id
from napari_biotensor.protocol.roi_geometry import normalize_geometries
from napari_biotensor.protocol.rois import Roi
from napari_biotensor.protocol.source_index import quote_sql_string
from napari_biotensor.protocol.table_streams import MAX_TABLE_BYTES, iter_bounded_batches
from napari_biotensor.system.garbage_collection import pause_garbage_collection

# From this many new annotations, counting the stored ones costs less than a refused write.
_MIN_PRECHECKED_COUNT = 10_000


@dataclass(frozen=True)
class SavedRois:
    """The result of `Client.put_rois`.

    Attributes
    ----------
    stored : tuple of Roi
        The annotations that were stored, with their ids and new revisions.
    conflicts : tuple of str
        Ids that were not stored, because they were changed or deleted after they were read.
    """

    stored: tuple[Roi, ...]
    conflicts: tuple[str, ...]


@pause_garbage_collection()
def read_rois(
    connection: Connection, array_id: str, set_name: str, roi_ids: Collection[str] = ()
) -> list[Roi]:
    """Fetch the annotations of the set `set_name`, or of all sets if it is empty.

    If there are `roi_ids`, the server may omit the other annotations.
    """
    request = wire_pb2.RoiRead(
        array_id=array_id,
        set_name=set_name,
        roi_ids=roi_ids,
        allow_compression=not connection.is_own_server,
    )

    def convert_batches(reader: flight.FlightStreamReader) -> list[Roi]:
        metadata = reader.schema.metadata or {}
        if metadata.get(b"truncated", b"").lower() in (b"true", b"1"):
            raise ReadError(
                f"{connection.link} truncated the annotations of {array_id=}, {set_name=}: "
                "read one set at a time."
            )
        annotations: list[Roi] = []
        try:
            dim_labels = tuple(json.loads(metadata.get(roi_rows.DIM_LABELS_KEY, "[]")))
            for batch in iter_bounded_batches(
                reader, MAX_TABLE_BYTES, connection.make_size_error()
            ):
                annotations += roi_rows.to_rois(batch, dim_labels)
        except ValueError as error:
            raise connection.make_protocol_error(error) from error
        return annotations

    is_bulk = connection.supports(extensions.BULK_ROIS)
    ticket = wire_pb2.TensorTicket(roi_read=request).SerializeToString()
    annotations = connection.read_stream(ticket, convert_batches, BULK_TIMEOUT if is_bulk else None)
    if not is_bulk and any(roi.plane for roi in annotations):
        dim_labels = describe_tensor(connection, array_id, ()).dim_labels
        return [replace(roi, dim_labels=dim_labels) for roi in annotations]
    return annotations


@pause_garbage_collection()
def put_rois(connection: Connection, array_id: str, annotations: Iterable[Roi]) -> SavedRois:
    """Add or replace `annotations`, except those whose stored revision has changed."""
    annotations = list(annotations)
    rois.check_roi_count(len(annotations))
    dim_labels: tuple[str, ...] = ()
    # Servers store any `plane`, and an annotation outside the tensor could never be displayed.
    if any(roi.plane for roi in annotations):
        info = describe_tensor(connection, array_id, ())
        dim_labels = info.dim_labels
        for index, roi in enumerate(annotations):
            plane = rois.resolve_plane(roi.plane, dim_labels, info.shape, roi.dim_labels)
            if plane != roi.plane:
                annotations[index] = replace(roi, plane=plane)
    # The compact reply has no ids, so they are chosen here.
    new_ids = iter(rois.make_roi_ids(len(annotations)))
    roi_ids = [roi.roi_id or next(new_ids) for roi in annotations]
    result = send_rois(connection, array_id, annotations, roi_ids)
    geometries = normalize_geometries([roi.geometry for roi in annotations])
    entries = zip(
        annotations, geometries, roi_ids, result.revs, result.created_at_unix_ms, strict=True
    )
    updated_at = result.updated_at_unix_ms
    stored = tuple(
        Roi(
            geometry,
            roi.set_name or rois.DEFAULT_SET,
            roi.label,
            roi.plane,
            roi.props_json,
            roi_id,
            rev,
            roi.drawn_against_version,
            created_at,
            updated_at,
            dim_labels,
        )
        for roi, geometry, roi_id, rev, created_at in entries
        if rev
    )
    return SavedRois(
        stored, tuple(i for i, rev in zip(roi_ids, result.revs, strict=True) if not rev)
    )


def send_rois(
    connection: Connection, array_id: str, annotations: Sequence[Roi], roi_ids: Sequence[str]
) -> wire_pb2.RoiPutResult:
    """Write annotations with valid planes under `roi_ids`, and return the compact reply."""
    is_bulk = connection.supports(extensions.BULK_ROIS)
    if is_bulk:
        _check_capacity(connection, array_id, annotations)
    batch = roi_rows.from_rois(array_id, annotations)
    reply = connection.put_batch(
        wire_pb2.PutCommand(
            roi_put=wire_pb2.RoiPut(array_id=array_id, check_rev=True, omit_content=is_bulk)
        ),
        batch.set_column(0, batch.field(0), pa.array(roi_ids, pa.string())),
        compress=is_bulk and not connection.is_own_server,
    )
    result = connection.parse_message(wire_pb2.RoiPutResult, reply or b"")
    if not is_bulk:
        stored = {message.roi_id: message for message in result.stored}
        for roi_id in roi_ids:
            message = stored.get(roi_id) or wire_pb2.RoiAnnotation()
            result.revs.append(message.rev)
            result.created_at_unix_ms.append(message.created_at_unix_ms)
            result.updated_at_unix_ms = message.updated_at_unix_ms or result.updated_at_unix_ms
    if not len(result.revs) == len(result.created_at_unix_ms) == len(roi_ids):
        raise connection.make_protocol_error(
            f"{len(result.revs)} revisions for {len(roi_ids)} rows"
        )
    return result


def delete_rois(connection: Connection, array_id: str, roi_ids: Sequence[str]) -> tuple[str, ...]:
    """Delete the annotations `roi_ids`, and return the ids that existed."""
    if isinstance(roi_ids, str):
        raise InvalidRequestError(f"roi_ids must be a sequence of ids; got the str {roi_ids!r}.")
    # In the protocol, an empty list deletes every annotation, and a server may drop blank ids.
    if not (nonblank_ids := [roi_id for roi_id in roi_ids if roi_id.strip()]):
        return ()
    command = wire_pb2.PutCommand(roi_delete=wire_pb2.RoiDelete(array_id=array_id))
    # With the count, the server does not take a stream that was cut off for an empty list.
    metadata = {"row_count": str(len(nonblank_ids))}
    reply = connection.put_batch(
        command, pa.record_batch({"roi_id": nonblank_ids}, metadata=metadata)
    )
    return tuple(connection.parse_message(wire_pb2.RoiDeleteResult, reply or b"").deleted)


def count_rois_by_set(
    connection: Connection, source_ids: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Return the result of `fetch_roi_counts`, or no counts if the server refuses the query."""
    try:
        return fetch_roi_counts(connection, source_ids)
    except (InvalidRequestError, ReadError):
        return {}


def fetch_roi_counts(
    connection: Connection, source_ids: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Fetch the annotation counts of the sources' tensors, by array id and then by set name."""
    if not source_ids:
        return {}
    has_sets = connection.supports(extensions.BULK_ROIS)
    selection = "count FROM roi_sets" if has_sets else "count(*) AS count FROM rois"
    table = run_query(
        connection,
        f"SELECT array_id, set_name, {selection} WHERE source_id IN "
        f"({', '.join(map(quote_sql_string, source_ids))}) GROUP BY ALL ORDER BY ALL",
    )
    counts: dict[str, dict[str, int]] = {}
    for row in table.to_pylist():
        counts.setdefault(row["array_id"], {})[row["set_name"]] = row["count"]
    return counts


def _check_capacity(connection: Connection, array_id: str, annotations: Sequence[Roi]) -> None:
    """Raise `InvalidRequestError` if a large write would exceed the limit of its tensor."""
    new_count = sum(not roi.rev for roi in annotations)
    if new_count >= _MIN_PRECHECKED_COUNT:
        counts = count_rois_by_set(connection, [get_source_id(array_id)]).get(array_id, {})
        names = [name for name in counts if not name.startswith(rois.RESERVED_SET_PREFIX)]
        rois.check_roi_count(new_count + sum(counts[name] for name in names))
