"""A fake of the upstream tensor server, including its irregularities, for in-memory arrays.

It shares no code with this project, and uses the official client's protobuf messages.

    with UpstreamServer(protocol=2, stubs=False, tree=False) as server:
        server.add_tensor("tiff_1/Image:0", pixels, "TCZYX", chunk=(1, 1, 4, 64, 64))
        client = bt.connect(server.url)
"""

import json
import math
from collections import namedtuple

import numpy as np
import pyarrow as pa
from biopb.tensor import FlightRequest, TensorDescriptor, TensorTicket
from biopb.tensor.descriptor_pb2 import ResolveStreamMessage, UploadStatus
from biopb.tensor.ticket_pb2 import PutCommand, SetUploadStatus
from pyarrow import flight

from tests.support import upstream_catalog
from tests.support.upstream_reads import CHUNK_SCHEMA, UpstreamTensor, make_server_error

_MAX_SCRATCH_TTL_SECONDS = 86_400
_FIELD_MASK_PATHS = {"endpoints", "metadata_json", "pyramid", "upload_status", "is_resident"}

# `kind` is "action", "list_actions", "describe", "plan", "query", "chunk" or "put".
RecordedRequest = namedtuple("RecordedRequest", "kind detail")


class _AuthorizationRecorder(flight.ServerMiddlewareFactory, flight.ServerMiddleware):
    """Appends every authorization header to `history`. `call_headers` are those of one call."""

    def __init__(self, history, call_headers=None):
        self.history = history
        self.call_headers = call_headers

    def start_call(self, info, headers):
        self.history += headers.get("authorization", [])
        return _AuthorizationRecorder(self.history, headers.get("authorization"))


class UpstreamServer(flight.FlightServerBase):
    """A loopback server that records its `requests` and their `authorizations`.

    `stubs` enables ticket stubs. `tree` enables the action `catalog_children`, the table
    `source_tree` and the `unresolved_*` columns.
    """

    def __init__(self, protocol=3, stubs=True, tree=True, token=None, writable=True, port=0):
        self.protocol = protocol
        self.stubs = stubs
        self.tree = tree
        self.token = token
        self.writable = writable
        self.max_rows = 100_000
        self.requests = []
        self.authorizations = []
        self.tensors = {}
        self.urls = {"scratch": "scratch://scratch"} if writable else {}
        # The ids of sources that are cloud placeholders until they are resolved.
        self.unresolved_ids = set()
        middleware = {"headers": _AuthorizationRecorder(self.authorizations)}
        super().__init__(f"grpc://127.0.0.1:{port}", middleware=middleware)
        self.url = f"grpc://127.0.0.1:{self.port}"

    def add_tensor(self, array_id, pixels, axes, *, chunk=None, url=None, **fields):
        """Add or replace a tensor, and return its link. `fields` go to `UpstreamTensor`."""
        source_id = array_id.partition("/")[0]
        self.urls[source_id] = url or self.urls.get(source_id, f"file:///data/{source_id}")
        self.tensors[array_id] = UpstreamTensor(
            array_id, pixels, axes, chunk or pixels.shape, **fields
        )
        return f"{self.url}/{array_id}"

    def count_requests(self, *request_types):
        return sum(request.kind in request_types for request in self.requests)

    def list_actions(self, context):
        self._record_and_authorize(context, "list_actions")
        names = ["health", "add_tensor", "set_upload_status", "chunk_locate"]
        if self.tree:
            names.append("catalog_children")
        return [(name, "") for name in names]

    def do_action(self, context, action):
        self._record_and_authorize(context, "action", action.type)
        body = action.body.to_pybytes()
        if action.type == "health":
            reply = {"status": "SERVING", "writable": self.writable, "source_count": len(self.urls)}
            if self.protocol > 1:
                reply["protocol"] = self.protocol
            if self.stubs:
                reply["ticket_stubs"] = True
            return [json.dumps(reply | {"metadata_db_enabled": True}).encode()]
        if action.type == "chunk_locate":
            return [b'{"available": false}']
        if action.type == "catalog_children" and self.tree:
            listing = upstream_catalog.list_children(
                self._build_source_rows(), **json.loads(body or "{}")
            )
            return [json.dumps(listing).encode()]
        if action.type == "resolve":
            return [self._resolve_source(body.decode()).SerializeToString()]
        if action.type in ("add_tensor", "set_upload_status"):
            if not self.writable:
                raise flight.FlightUnauthenticatedError("Server not in write mode")
            handler = self._add_upload if action.type == "add_tensor" else self._set_upload_status
            return [handler(body).SerializeToString()]
        raise make_server_error(f"Unknown action: {action.type}")

    def get_flight_info(self, context, descriptor):
        option = FlightRequest.FromString(descriptor.command).tensor_read
        mask = set(option.fields.paths)
        self._record_and_authorize(context, "plan" if "endpoints" in mask else "describe", option)
        if mask - _FIELD_MASK_PATHS - ({"ticket_stub"} if self.stubs else set()):
            raise make_server_error("Unknown field mask path")
        tensor = self._get_tensor(option.array_id)
        reply = tensor.build_descriptor()
        endpoints = []
        if "metadata_json" in mask and tensor.metadata:
            wrapped = {"type": "x", "dim_label": list(tensor.axes), "metadata": tensor.metadata}
            reply.metadata_json = json.dumps(wrapped)
        if "pyramid" in mask:
            tensor.add_pyramid(reply)
        if "upload_status" in mask and tensor.state:
            reply.upload_status.CopyFrom(_build_upload_status(tensor))
        if "is_resident" in mask:
            reply.is_resident = tensor.resident
        if "endpoints" in mask:
            endpoints = tensor.plan_chunks(option, reply, "ticket_stub" in mask)
        schema_metadata = {"chunk_wire_protocol": "2"}
        echoed_request = option
        if self.protocol == 3:
            schema_metadata["flight_protocol"] = "3"
        else:
            echoed_request = option.slice_hint
            if endpoints:
                reply.scale_hint[:] = option.scale_hint
                reply.reduction_method = option.reduction_method
        return flight.FlightInfo(
            CHUNK_SCHEMA.with_metadata(schema_metadata),
            flight.FlightDescriptor.for_command(reply.SerializeToString()),
            endpoints,
            app_metadata=echoed_request.SerializeToString(),
        )

    def do_get(self, context, flight_ticket):
        ticket = TensorTicket.FromString(flight_ticket.ticket)
        if ticket.HasField("catalog_query"):
            self._record_and_authorize(context, "query", ticket.catalog_query.sql)
            return flight.RecordBatchStream(self._run_query(ticket.catalog_query.sql))
        if ticket.HasField("roi_read"):
            raise flight.FlightUnavailableError("Annotations are disabled")
        tensor, factors, method, index = self._parse_chunk_ticket(ticket)
        self._record_and_authorize(
            context, "chunk", (tensor.array_id, tuple(factors), method, tuple(index))
        )
        if tensor.state in ("PENDING", "DISCARDED"):
            raise make_server_error(f"The upload is {tensor.state}: {tensor.reason}")
        return self.make_chunk_stream(tensor.read_chunk(factors, method, index))

    def make_chunk_stream(self, chunk):
        """Return the stream for the batch `chunk`. Tests replace this method to inject faults."""
        return flight.RecordBatchStream(pa.Table.from_batches([chunk]))

    def do_put(self, context, descriptor, reader, writer):
        command = PutCommand.FromString(descriptor.command)
        if not command.HasField("chunk_ticket"):
            raise flight.FlightUnavailableError("Annotations are disabled")
        ticket = TensorTicket.FromString(command.chunk_ticket)
        tensor, factors, _, index = self._parse_chunk_ticket(ticket)
        self._record_and_authorize(context, "put", (tensor.array_id, tuple(index)))
        if ticket.HasField("chunk_ref") or max(factors) > 1 or tensor.state is None:
            raise make_server_error("Not a write ticket")
        if tensor.state != "PENDING":
            raise _make_upload_closed_error(tensor)
        destination = tensor.pixels[tensor.get_chunk_box(index, tensor.pixels.shape, factors)]
        values = pa.Table.from_batches(message.data for message in reader)["data"].to_numpy()
        if values.dtype != destination.dtype or values.size != destination.size:
            raise make_server_error("Wrong chunk")
        destination[...] = values.reshape(destination.shape)
        tensor.uploaded_indices.add(tuple(index))

    def _record_and_authorize(self, context, request_type, detail=None):
        self.requests.append(RecordedRequest(request_type, detail))
        is_public = not self.token or (request_type == "action" and detail == "health")
        if not is_public and context.get_middleware("headers").call_headers != [
            f"Bearer {self.token}"
        ]:
            raise flight.FlightUnauthenticatedError("Invalid or missing Bearer token")

    def _get_tensor(self, array_id):
        source_id = array_id.partition("/")[0]
        if source_id not in self.urls:
            raise make_server_error("Source not found", "NOT_FOUND", "unknown_source")
        if source_id in self.unresolved_ids:
            raise flight.FlightUnavailableError("Source is unresolved", b'{"code": "UNAVAILABLE"}')
        if array_id in self.tensors:
            return self.tensors[array_id]
        # A source id refers to the source's first tensor.
        if array_id == source_id and (tensors := self._list_readable_tensors(source_id)):
            return tensors[0]
        raise make_server_error("Tensor not found", "NOT_FOUND", "unknown_field")

    def _parse_chunk_ticket(self, ticket):
        """Return the tensor, scale factors, reduction method and chunk index of `ticket`."""
        if ticket.HasField("chunk_ref"):
            address = [*json.loads(ticket.chunk_ref.stub.identity), list(ticket.chunk_ref.index)]
        else:
            address = json.loads(ticket.chunk_id)
        array_id, version, factors, method, index = address
        tensor = self._get_tensor(array_id)
        if version != (tensor.version or b"").hex():
            raise make_server_error(
                "Stale ticket: plan again", "NOT_FOUND", "stale_content_version"
            )
        return tensor, factors, method, index

    def _list_readable_tensors(self, source_id):
        return [
            tensor
            for tensor in self.tensors.values()
            if tensor.array_id.partition("/")[0] == source_id and tensor.state in (None, "READY")
        ]

    def _build_source_rows(self):
        return [
            {
                "source_id": source_id,
                "source_url": url,
                "source_type": source_id.partition("_")[0],
                "is_resolved": source_id not in self.unresolved_ids,
                "unresolved_reason": "needs_recall" if source_id in self.unresolved_ids else None,
                "tensors": [
                    {
                        "array_id": tensor.array_id,
                        "dim_labels": list(tensor.axes),
                        "shape": tensor.pixels.shape,
                        "dtype": tensor.pixels.dtype.str,
                    }
                    for tensor in self._list_readable_tensors(source_id)
                    if source_id not in self.unresolved_ids
                ],
            }
            for source_id, url in self.urls.items()
        ]

    def _run_query(self, sql):
        return upstream_catalog.run_query(sql, self._build_source_rows(), self.tree, self.max_rows)

    def _resolve_source(self, source_id):
        if source_id not in self.urls:
            raise make_server_error("Source not found")
        self.unresolved_ids.discard(source_id)
        columns = "source_id, source_url, source_type, is_resolved, tensors"
        row = self._run_query(f"SELECT {columns} FROM sources WHERE source_id = '{source_id}'")
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, row.schema) as stream:
            stream.write_table(row)
        return ResolveStreamMessage(source_row=sink.getvalue().to_pybytes())

    def _add_upload(self, body):
        request = TensorDescriptor.FromString(body)
        scheme, _, array_id = request.array_id.partition("://")
        image_id, is_labels, _ = array_id.partition("/@labels/")
        source_id = array_id.partition("/")[0]
        shape, axes = request.shape, request.dim_labels
        if source_id not in self.urls or not (is_labels or "/@fields/" in array_id):
            raise make_server_error("add_tensor: no such source")
        if array_id.casefold() in map(str.casefold, self.tensors):
            raise make_server_error("add_tensor: the name is taken")
        if request.metadata_json and not is_labels:
            raise make_server_error("add_tensor: a field takes no metadata")
        if request.HasField("ttl_seconds") and not request.ttl_seconds:
            raise make_server_error("add_tensor: ttl_seconds is 0")
        parent = None
        if source_id != "scratch":
            parent = self._get_tensor(image_id if is_labels else source_id)
        if is_labels:
            sizes = dict(zip(parent.axes, parent.pixels.shape, strict=True))
            expected_sizes = {
                axis: 1 if axis in "cC" else size
                for axis, size in sizes.items()
                if axis not in "sS"
            }
            axes = axes or list(expected_sizes)
            if np.dtype(request.dtype).kind != "u" or list(shape) != list(expected_sizes.values()):
                raise make_server_error("add_tensor: not a label set of this image")
        chunk = np.minimum(request.chunk_shape or shape, shape)
        if scheme == "zarr":  # Grow chunks by integer multiples up to 8 MiB, last axis first.
            for axis in reversed(range(len(shape))):
                multiple = 8 * 2**20 // (chunk.prod() * np.dtype(request.dtype).itemsize)
                chunk[axis] = min(chunk[axis] * max(1, multiple), shape[axis])
        ttl_seconds = request.ttl_seconds or None
        if source_id == "scratch":
            ttl_seconds = min(ttl_seconds or _MAX_SCRATCH_TTL_SECONDS, _MAX_SCRATCH_TTL_SECONDS)
        tensor = UpstreamTensor(
            array_id,
            np.zeros(shape, request.dtype),
            list(axes),
            tuple(chunk),
            ttl_seconds=ttl_seconds,
        )
        tensor.state = "PENDING"
        tensor.metadata = json.loads(request.metadata_json or "{}")
        # The requested pixel sizes are ignored; those of the parent are inherited.
        if parent and parent.scale:
            scales = dict(zip(parent.axes, parent.scale, strict=True))
            units = dict(zip(parent.axes, parent.unit, strict=True))
            tensor.scale = [scales.get(axis, 0) for axis in axes]
            tensor.unit = [units.get(axis, "") for axis in axes]
        self.tensors[array_id] = tensor
        return tensor.build_descriptor()

    def _set_upload_status(self, body):
        request = SetUploadStatus.FromString(body)
        state = UploadStatus.State.Name(request.state)
        tensor = self.tensors.get(request.array_id)
        if tensor is None or tensor.state is None:
            if state == "DISCARDED":
                return UploadStatus()
            raise make_server_error("No such upload")
        if tensor.state == "DISCARDED" and state == "READY":
            raise _make_upload_closed_error(tensor)
        tensor.state, tensor.reason = state, request.reason
        return _build_upload_status(tensor)


def _build_upload_status(tensor):
    chunk_counts = (
        -(-size // chunk_size)
        for size, chunk_size in zip(tensor.pixels.shape, tensor.chunk, strict=True)
    )
    return UploadStatus(
        state=tensor.state,
        expected_chunks=math.prod(chunk_counts),
        uploaded_chunks=len(tensor.uploaded_indices),
        reason=tensor.reason,
    )


def _make_upload_closed_error(tensor):
    reason = "upload_sealed" if tensor.state == "READY" else "upload_discarded"
    details = {"reason": reason, "state": tensor.state, "source_id": tensor.array_id}
    return flight.FlightCancelledError("The upload is closed", json.dumps(details).encode())
