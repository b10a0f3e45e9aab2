"""The DoGet and DoPut calls of annotations."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from pyarrow import flight

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import Tensor
from napari_biotensor.protocol import roi_rows, rois, source_urls, wire_pb2
from napari_biotensor.protocol.table_streams import (
    ZSTD_OPTIONS,
    iter_bounded_batches,
    read_bounded_table,
)
from napari_biotensor.server.discovery.roots import make_location_url
from napari_biotensor.server.flight.put_streams import CheckedStreamReader
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors.resolver import TensorResolver
from napari_biotensor.system.garbage_collection import pause_garbage_collection

_MAX_PUT_BYTES = 2**30
# The client converts one batch while the server prepares the next.
_ROWS_PER_BATCH = 8192


class RoiHandlers:
    """Reads, stores and deletes the annotations of a tensor."""

    def __init__(
        self,
        annotations: AnnotationStore,
        tensors: TensorResolver,
        uploads: UploadStore,
    ) -> None:
        self._annotations = annotations
        self._tensors = tensors
        self._uploads = uploads

    def read_rois(self, request: wire_pb2.RoiRead) -> flight.FlightDataStream:
        """Return the requested rows, with the list of all sets in the schema's metadata."""
        served = self._tensors.find_tensor(request.array_id)
        array_id = served.array_id
        storage_id = self._uploads.scope.to_storage_id(array_id)
        if served.has_former_layout and self._annotations.count_by_set(storage_id):
            # The first scan migrates the image's work only when it ends.
            self._tensors.prepare_for_work(array_id)
        with pause_garbage_collection():
            messages = self._annotations.read_rois(storage_id, request.set_name, request.roi_ids)
            messages += _list_file_rois(served.tensor, request.set_name)
        counts = self._annotations.count_by_set(storage_id)
        counts += Counter(roi.set_name for roi in served.tensor.rois)
        sets = [
            {
                "set_name": name,
                "count": count,
                "reserved": name.startswith(rois.RESERVED_SET_PREFIX),
            }
            for name, count in sorted(counts.items())
        ]
        metadata = {
            "truncated": "False",
            "sets": json.dumps(sets),
            roi_rows.DIM_LABELS_KEY: json.dumps(served.tensor.dim_labels),
        }
        batches = (
            roi_rows.from_messages(array_id, messages[start : start + _ROWS_PER_BATCH])
            for start in range(0, len(messages), _ROWS_PER_BATCH)
        )
        options = ZSTD_OPTIONS if request.allow_compression else None
        return flight.GeneratorStream(roi_rows.SCHEMA.with_metadata(metadata), batches, options)

    @pause_garbage_collection()
    def put_rois(self, request: wire_pb2.RoiPut, reader: CheckedStreamReader) -> bytes:
        """Store the rows of `reader`, and return a serialized `RoiPutResult`."""
        array_id = self._tensors.find_tensor(request.array_id).array_id
        self._uploads.check_readable(array_id)
        storage_id = self._uploads.scope.to_storage_id(array_id)
        messages: list[wire_pb2.RoiAnnotation] = []
        try:
            for batch in iter_bounded_batches(reader, _MAX_PUT_BYTES, _make_size_error()):
                rois.check_roi_count(len(messages) + len(batch))
                messages += roi_rows.to_messages(storage_id, batch)
        except InvalidRequestError:
            raise
        except ValueError as error:
            raise InvalidRequestError(
                f"The annotations were refused: {error}", "bad_roi"
            ) from error
        self._tensors.prepare_for_work(array_id)
        source = self._tensors.find_source(array_id)
        stored, conflicts = self._annotations.put_rois(
            storage_id,
            make_location_url(source.record.path) if source else source_urls.SCRATCH_URL,
            messages,
            check_rev=request.check_rev,
        )
        if request.omit_content:
            conflict_ids = {conflict.roi_id for conflict in conflicts}
            return wire_pb2.RoiPutResult(
                revs=[0 if conflict_ids and m.roi_id in conflict_ids else m.rev for m in messages],
                created_at_unix_ms=[message.created_at_unix_ms for message in messages],
                updated_at_unix_ms=stored[0].updated_at_unix_ms if stored else 0,
            ).SerializeToString()
        for message in stored:
            message.array_id = array_id
        return wire_pb2.RoiPutResult(stored=stored, conflicts=conflicts).SerializeToString()

    def delete_rois(self, request: wire_pb2.RoiDelete, reader: CheckedStreamReader) -> bytes:
        """Delete the ids in `reader`, and return a serialized `RoiDeleteResult`."""
        array_id = self._tensors.find_tensor(request.array_id).array_id
        rows = read_bounded_table(reader, _MAX_PUT_BYTES, _make_size_error())
        # An empty list deletes everything, so unreadable ids must not count as none.
        if rows.num_rows and "roi_id" not in rows.column_names:
            raise InvalidRequestError("Send the ids to delete in a column roi_id.", "bad_roi")
        # A client that is interrupted by an exception ends its stream in the regular way.
        announced_count = (rows.schema.metadata or {}).get(b"row_count")
        if announced_count not in (None, b"%d" % rows.num_rows):
            raise InvalidRequestError(
                f"The stream ended after {rows.num_rows} ids, which differs from its row_count.",
                "bad_roi",
            )
        roi_ids = [str(roi_id) for roi_id in rows["roi_id"].to_pylist()] if rows.num_rows else []
        storage_id = self._uploads.scope.to_storage_id(array_id)
        deleted_ids = self._annotations.delete_rois(storage_id, request.set_name, roi_ids)
        return wire_pb2.RoiDeleteResult(deleted=deleted_ids).SerializeToString()


def _list_file_rois(tensor: Tensor, set_name: str) -> list[wire_pb2.RoiAnnotation]:
    """Return a set in the tensor's file, except for annotations that are invalid or outside it."""
    messages = []
    for index, roi in enumerate(tensor.rois):
        if roi.set_name == set_name:
            with suppress(InvalidRequestError):
                plane = rois.resolve_plane(roi.plane, tensor.dim_labels, tensor.shape)
                listed = replace(roi, plane=plane, roi_id=f"{set_name}:{index}", rev=1)
                messages.append(rois.to_message("", listed))
    return messages


def _make_size_error() -> InvalidRequestError:
    return InvalidRequestError("Send at most 1 GiB of annotations at once.", "bad_roi")
