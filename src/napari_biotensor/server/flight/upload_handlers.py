"""The actions and the DoPut call of uploads."""

import json
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.errors import InvalidRequestError, UploadError
from napari_biotensor.protocol import extensions, source_urls, wire_pb2
from napari_biotensor.protocol.array_ids import SCRATCH_SOURCE_ID, is_label_set_id
from napari_biotensor.protocol.chunks.encoded import EncodedChunk, from_payload_batch
from napari_biotensor.protocol.chunks.plain import get_upload_column_type
from napari_biotensor.protocol.flight_errors import READ_ONLY
from napari_biotensor.protocol.label_features import validate_features
from napari_biotensor.protocol.table_streams import MAX_TABLE_BYTES, read_bounded_table
from napari_biotensor.server.discovery.roots import make_location_url
from napari_biotensor.server.flight.actions import ActionDefinition, ActionRequest
from napari_biotensor.server.flight.flight_info import build_descriptor
from napari_biotensor.server.flight.put_streams import CheckedStreamReader
from napari_biotensor.server.flight.tickets import parse_ticket, resolve_level
from napari_biotensor.server.storage.upload_store import UploadStore, make_unknown_upload_error
from napari_biotensor.server.storage.upload_validation import (
    add_base,
    parse_target,
    validate_upload,
)
from napari_biotensor.server.tensors.resolver import TensorResolver

_CHECKSUMS_PER_MESSAGE = 50_000


class UploadHandlers:
    """The upload actions, by wire name in `actions`, and the handler of uploaded chunks."""

    def __init__(self, uploads: UploadStore, tensors: TensorResolver, *, writable: bool) -> None:
        self._uploads = uploads
        self._tensors = tensors
        self._writable = writable
        self.actions = {
            "add_tensor": ActionDefinition(self._create_upload, "Create a pending upload."),
            "set_upload_status": ActionDefinition(
                self._set_status, "Publish or discard an upload."
            ),
            extensions.UPLOAD_CHUNKS: ActionDefinition(
                self._list_checksums, "List the CRC-32 of each chunk of a pending upload."
            ),
        }

    def put_chunk(
        self, command: wire_pb2.PutCommand, reader: flight.MetadataRecordBatchReader
    ) -> bytes | None:
        """Store the one chunk of a DoPut stream. Return the reply if the chunk is encoded."""
        check_writable(writable=self._writable)
        ticket = wire_pb2.TensorTicket.FromString(command.chunk_ticket)
        address, indices = parse_ticket(ticket)
        if not ticket.HasField("chunk_id") or len(indices) != 1 or math.prod(address.factors) != 1:
            raise _make_chunk_error("its ticket must come from an unscaled plan without stubs")
        served = self._tensors.find_upload(address.array_id)
        if served is None:
            raise _make_chunk_error(f"{address.array_id!r} is not an upload")
        served.version.verify_token(address.content_version)
        level = resolve_level(address, indices, served)
        if tuple(address.chunk_shape) != level.chunk_shape:
            raise _make_chunk_error(f"its ticket must have chunk_shape={level.chunk_shape}")
        shape, dtype = grid.get_box_shape(level.get_chunk_box(indices[0])), served.tensor.dtype
        write_chunk = partial(
            self._uploads.write_chunk, address.array_id, address.content_version, indices[0]
        )
        if not command.HasField("chunk_header"):
            write_chunk(_read_chunk(reader, shape, dtype))
            return None
        message = next(iter(reader), None)
        # A proxy resets a call that is answered before the client has ended its stream.
        if next(iter(reader), None):
            raise _make_chunk_error("its stream must have one batch")
        start_time = time.perf_counter()
        try:
            payload = from_payload_batch(message and message.data)
            pixels = EncodedChunk(command.chunk_header, payload).decode_pixels(shape, dtype)
        except ValueError as error:
            raise _make_chunk_error(str(error)) from error
        write_chunk(pixels)
        reply = wire_pb2.ChunkMessage(server_seconds=time.perf_counter() - start_time)
        return reply.SerializeToString()

    def put_features(self, command: wire_pb2.PutCommand, reader: CheckedStreamReader) -> None:
        """Store the table of a DoPut stream as the features of a pending label set."""
        check_writable(writable=self._writable)
        array_id = command.features_of
        if not (is_label_set_id(array_id) and self._tensors.find_upload(array_id)):
            raise make_unknown_upload_error(array_id)
        size_error = InvalidRequestError("features must take at most 1 GiB.", "bad_features")
        table = validate_features(read_bounded_table(reader, MAX_TABLE_BYTES, size_error))
        try:
            self._uploads.write_features(array_id, command.content_version, table)
        except pa.ArrowNotImplementedError as error:
            raise InvalidRequestError(
                f"features cannot be stored: {error}", "bad_features"
            ) from error

    def _create_upload(self, request: ActionRequest) -> Iterator[bytes]:
        check_writable(writable=self._writable)
        requested = wire_pb2.TensorDescriptor.FromString(request.body)
        target = parse_target(requested.array_id)
        is_scratch = target.parent_id == SCRATCH_SOURCE_ID
        parent = None if is_scratch else self._tensors.find_tensor(target.parent_id)
        source_url, existing_ids = source_urls.SCRATCH_URL, []
        if source := self._tensors.find_source(target.parent_id):
            # Not `source.url`: the URL of a root that was added at run time is not persistent.
            source_url = make_location_url(source.record.path)
            existing_ids = [tensor["array_id"] for tensor in source.list_catalog_tensors()]
        upload = validate_upload(requested, target, parent)
        if requested.base_id:
            base = self._tensors.find_tensor(requested.base_id)
            self._uploads.check_readable(base.array_id)
            upload = add_base(upload, base, requested.base_snapshot)
        self._tensors.prepare_for_work(upload.array_id)
        descriptor = build_descriptor(self._uploads.create_upload(upload, source_url, existing_ids))
        self._uploads.add_upload_fields(descriptor, with_status=True)
        yield descriptor.SerializeToString()

    def _set_status(self, request: ActionRequest) -> Iterator[bytes]:
        check_writable(writable=self._writable)
        change = wire_pb2.SetUploadStatus.FromString(request.body)
        status = self._uploads.set_status(change, self._tensors.is_upload_visible(change.array_id))
        yield status.SerializeToString()

    def _list_checksums(self, request: ActionRequest) -> Iterator[bytes]:
        array_id = request.body.decode(errors="replace")
        if not self._tensors.is_upload_visible(array_id):
            raise make_unknown_upload_error(array_id)
        checksums = self._uploads.list_checksums(array_id)
        for start in range(0, len(checksums), _CHECKSUMS_PER_MESSAGE):
            yield json.dumps({"chunks": checksums[start : start + _CHECKSUMS_PER_MESSAGE]}).encode()


def check_writable(*, writable: bool) -> None:
    if not writable:
        raise UploadError("The server is read-only: start it with --writable.", READ_ONLY)


def _read_chunk(
    reader: flight.MetadataRecordBatchReader, shape: Shape, dtype: np.dtype[Any]
) -> Pixels:
    if reader.schema.types != [get_upload_column_type(dtype)]:
        raise _make_chunk_error(f"it must be one column of dtype {dtype}")
    expected_count = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    columns, received_count = [], 0
    for message in reader:
        columns.append(message.data.column(0))
        received_count += len(columns[-1])
        if received_count > expected_count or columns[-1].null_count:
            break
    # Only the count distinguishes a sender that was killed from one that has finished.
    if received_count != expected_count or any(column.null_count for column in columns):
        raise _make_chunk_error(f"it must have {expected_count:,} non-null values, for {shape=}")
    values = columns[0] if len(columns) == 1 else pa.concat_arrays(columns)
    return np.ascontiguousarray(values.to_numpy(zero_copy_only=False)).view(dtype).reshape(shape)


def _make_chunk_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The chunk was refused: {cause}.", "bad_chunk")
