"""The reply to GetFlightInfo: a tensor's descriptor and, on request, its chunk endpoints."""

import json
import math
from dataclasses import asdict
from itertools import islice, product

from pyarrow import flight

from napari_biotensor.core import grid
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Shape
from napari_biotensor.core.pyramid import Level
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.protocol import source_urls, tickets, wire_pb2
from napari_biotensor.protocol.array_ids import is_attachment_id
from napari_biotensor.protocol.chunks.plain import CHUNK_SCHEMA
from napari_biotensor.protocol.wire_pb2 import TensorDescriptor, TensorReadOption
from napari_biotensor.server.flight.tickets import make_signed_roi_ticket, make_signed_stub
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors.label_features import describe_features
from napari_biotensor.server.tensors.resolver import TensorResolver
from napari_biotensor.server.tensors.served_tensor import ServedTensor

# More endpoints would exceed the official client's message size limit of 80 MiB.
MAX_ENDPOINTS = 2**20
_OPTIONAL_FIELDS = (
    "endpoints",
    "metadata_json",
    "pyramid",
    "upload_status",
    "is_resident",
    "ticket_stub",
)


def build_flight_info(
    request: TensorReadOption, tensors: TensorResolver, uploads: UploadStore, token: str | None
) -> flight.FlightInfo:
    """Describe the tensor of `request`, with the optional fields that its field mask selects."""
    fields = set(request.fields.paths)
    if unknown_fields := fields.difference(_OPTIONAL_FIELDS):
        raise InvalidRequestError(
            f"fields.paths must be a subset of {_OPTIONAL_FIELDS}; got {min(unknown_fields)!r}.",
            "unknown_path",
        )
    served = tensors.find_tensor(request.array_id)
    # A plan is requested for each read, whose cost must not depend on the number of files.
    is_opening = served.version.has_unchecked_headers and "endpoints" not in fields
    is_polling = served.version.has_unchecked_frames and "endpoints" not in fields
    if is_polling or ((served.version.is_volatile or is_opening) and not request.known_snapshot):
        with translate_read_errors("The store"):
            served.version.refresh_headers()
        served = tensors.find_tensor(request.array_id)
    if request.exact_version:
        served.version.scan_files()
    descriptor = build_descriptor(served, request.known_snapshot)
    if "metadata_json" in fields and served.metadata:
        descriptor.feature_count, metadata = describe_features(served)
        envelope = {
            "type": served.source_type,
            "dim_label": served.tensor.dim_labels,
            "metadata": metadata,
        }
        descriptor.metadata_json = json.dumps(envelope)
    if "metadata_json" in fields and (source := tensors.find_source(served.array_id)):
        fields_in_file = (tensor["field"] for tensor in source.record.file_tensors)
        images = (field for field in fields_in_file if not is_attachment_id(f"/{field}"))
        descriptor.source_name = source.record.display_name or source_urls.get_source_name(
            source.url
        )
        descriptor.has_siblings = len(list(islice(images, 2))) > 1
    if "pyramid" in fields:
        descriptor.pyramid.extend(_describe_level(served, level) for level in served.integer_levels)
        if served.levels != served.integer_levels:
            levels = (_describe_level(served, level) for level in served.levels)
            descriptor.exact_pyramid.extend(levels)
        if absent_planes := served.absent_planes:
            descriptor.absent_planes.CopyFrom(wire_pb2.PlaneMask(**asdict(absent_planes)))
    if "is_resident" in fields and (is_resident := tensors.is_resident(served)) is not None:
        descriptor.is_resident = is_resident
    uploads.add_upload_fields(descriptor, with_status="upload_status" in fields)
    if "ticket_stub" in fields:
        descriptor.roi_ticket = make_signed_roi_ticket(served.array_id, token)
    endpoints = []
    if "endpoints" in fields:
        endpoints = _build_endpoints(
            request, served, descriptor, token, with_stub="ticket_stub" in fields
        )
    command = flight.FlightDescriptor.for_command(descriptor.SerializeToString())
    return flight.FlightInfo(
        CHUNK_SCHEMA, command, endpoints, -1, -1, app_metadata=request.SerializeToString()
    )


def build_descriptor(served: ServedTensor, known_snapshot: bytes = b"") -> TensorDescriptor:
    """Return a descriptor with the fields that every reply has."""
    tensor = served.tensor
    calibration = served.transform.axes if served.transform.is_calibrated else ()
    version = served.version
    token = version.get_token()
    snapshot = (
        version.renew_snapshot(known_snapshot) if known_snapshot else version.take_snapshot(token)
    )
    frames = version.get_frame_status(snapshot)
    return TensorDescriptor(
        array_id=served.array_id,
        dim_labels=tensor.dim_labels,
        shape=tensor.shape,
        chunk_shape=served.chunk_shape,
        dtype=to_native_dtype(tensor.dtype).str,
        physical_scale=[axis.scale for axis in calibration],
        physical_unit=[axis.unit if axis.scale else "" for axis in calibration],
        content_version=token,
        snapshot=snapshot,
        frames=asdict(frames) if frames else None,
        is_volatile=served.version.is_volatile,
    )


def _describe_level(served: ServedTensor, level: Level) -> wire_pb2.PyramidLevel:
    served_level = served.get_level(level.factors, level.method)
    return wire_pb2.PyramidLevel(
        scale_hint=level.factors,
        reduction_method=level.method,
        shape=level.shape,
        native=level.native,
        chunk_shape=served_level.chunk_shape,
        tile_shape=served_level.tile_shape,
        spacing=level.spacing if level.native else (),
        origin=level.origin if level.native else (),
    )


def _build_endpoints(
    request: TensorReadOption,
    served: ServedTensor,
    descriptor: TensorDescriptor,
    token: str | None,
    *,
    with_stub: bool,
) -> list[flight.FlightEndpoint]:
    """Return an endpoint for each chunk that the requested slice overlaps.

    Update `descriptor` to describe the chunk-aligned box that these chunks cover.
    """
    served_level = served.get_level(request.scale_hint, request.reduction_method)
    level, chunk_shape = served_level.level, served_level.chunk_shape
    base_shape = served.tensor.shape
    has_slice = request.HasField("slice_hint")
    if has_slice:
        base_box = _parse_slice_hint(request.slice_hint, base_shape)
        requested_box = grid.downscale_box(base_box, level.factors, level.shape)
    else:
        requested_box = grid.make_full_box(level.shape)
    chunk_ranges = grid.get_chunk_ranges(requested_box, chunk_shape)
    chunk_count = math.prod(map(len, chunk_ranges))
    if chunk_count > MAX_ENDPOINTS:
        raise InvalidRequestError(
            f"A plan can have at most {MAX_ENDPOINTS:,} chunks; got {chunk_count:,}. "
            "Request a smaller slice_hint.",
            "plan_too_large",
        )
    grid_box = tuple(slice(chunk_range.start, chunk_range.stop) for chunk_range in chunk_ranges)
    aligned_box = grid.upscale_box(grid_box, chunk_shape, level.shape)
    if descriptor.HasField("content_version") and descriptor.snapshot != descriptor.content_version:
        # Other clients cache chunks by the content version, so it must cover the planned ones.
        served.version.detect_changes(served_level.list_files(aligned_box))
        descriptor.content_version = served.version.get_token() or b""
    descriptor.shape[:] = grid.get_box_shape(aligned_box)
    descriptor.chunk_shape[:] = chunk_shape
    if has_slice:
        source_box = grid.upscale_box(aligned_box, level.factors, base_shape)
        descriptor.slice_hint.CopyFrom(
            wire_pb2.SliceHint(
                start=grid.get_box_start(source_box), stop=grid.get_box_stop(source_box)
            )
        )
    address = tickets.encode_address(
        served.array_id, descriptor.content_version, level, chunk_shape
    )
    endpoints = []
    for index in product(*chunk_ranges):
        chunk_box = grid.get_chunk_box(index, chunk_shape, level.shape)
        box = grid.to_relative_box(chunk_box, grid.get_box_start(aligned_box))
        bounds = wire_pb2.ChunkBounds(start=grid.get_box_start(box), stop=grid.get_box_stop(box))
        if with_stub:
            ticket = tickets.encode_indices([index])
        else:
            ticket = tickets.encode_chunk_ticket(address, index)
        endpoints.append(flight.FlightEndpoint(ticket, [], app_metadata=bounds.SerializeToString()))
    if with_stub and endpoints:
        descriptor.ticket_stub = make_signed_stub(address, chunk_ranges, token)
    return endpoints


def _parse_slice_hint(hint: wire_pb2.SliceHint, shape: Shape) -> Box:
    """Validate `hint` against `shape`, and return it as a box."""
    if not len(hint.start) == len(hint.stop) == len(shape):
        raise InvalidRequestError(
            f"slice_hint.start and slice_hint.stop must have length ndim ({len(shape)}); "
            f"got lengths {len(hint.start)} and {len(hint.stop)}.",
            "slice_rank",
        )
    for axis, (start, stop, size) in enumerate(zip(hint.start, hint.stop, shape, strict=True)):
        subject = f"slice_hint {start}:{stop} on axis {axis}"
        if min(start, stop) < 0:
            raise InvalidRequestError(f"{subject} has a negative bound.", "slice_negative")
        if start > stop:
            raise InvalidRequestError(f"{subject} has start > stop.", "slice_inverted")
        if stop > size:
            raise InvalidRequestError(f"{subject} exceeds the size {size}.", "slice_out_of_range")
    return grid.make_box(hint.start, hint.stop)
