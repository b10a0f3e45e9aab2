"""Run an upload: create it, confirm the server's limitations, send its chunks, and publish it."""

import json
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from threading import Event

import numpy as np
import pyarrow as pa

from napari_biotensor import errors
from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.client.label_features import put_features
from napari_biotensor.client.tensor_info import (
    TensorInfo,
    UploadStatus,
    describe_tensor,
    parse_upload_status,
)
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.client.transport.connection import BULK_TIMEOUT, Connection
from napari_biotensor.client.uploads.input_array import UploadArray, is_dask_array
from napari_biotensor.client.uploads.sender import (
    ChunkSelection,
    ChunkSender,
    UploadProgress,
    call_until_available,
)
from napari_biotensor.client.uploads.versions import LabelVersion
from napari_biotensor.core import axes, grid
from napari_biotensor.core.chunking import merge_chunks
from napari_biotensor.core.grid import Index, Shape
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.protocol import extensions, wire_pb2
from napari_biotensor.protocol.array_ids import get_short_name, is_label_set_id
from napari_biotensor.protocol.flight_errors import READ_ONLY

_TILE_SIZE = 1024
# Smaller planes are not sent one by one.
_MIN_BLOCK_PLANE_PIXELS = 256 * 256
# A resumed upload has always used up part of its TTL, so a slightly shorter one is accepted.
_MIN_RESUMED_TTL_FRACTION = 0.9


@dataclass(frozen=True)
class UploadRequest:
    """The validated arguments of `Client.upload`."""

    array_id: str
    array: UploadArray
    # If None, the server uses the transform of the source.
    transform: Transform | None
    channels: tuple[Channel, ...]
    ttl_seconds: int | None
    # The remaining fields are for a label set. If it is a version, that is `array.data`.
    version: LabelVersion | None = None
    image_label: Metadata = field(default_factory=dict)
    features: pa.Table | None = None
    # The columns of `features` whose values were converted to text.
    text_columns: Sequence[str] = ()

    @property
    def calibration(self) -> tuple[AxisCalibration, ...]:
        return self.transform.axes if self.transform else ()


def warn_and_accept(message: str) -> bool:
    """Issue `message` as an `UploadWarning`. This is the default `confirm` callback."""
    warnings.warn(message, errors.UploadWarning, stacklevel=5)
    return True


def run_upload(
    connection: Connection,
    request: UploadRequest,
    *,
    resume: bool,
    progress: Callable[[int, int], None] | None,
    cancel: Event | None,
    confirm: Callable[[str], bool],
) -> TensorInfo:
    """Upload `request.array`, and return the published tensor. See `Client.upload`."""
    if not connection.fetch_health().get("writable"):
        raise errors.UploadError(
            f"{connection.link} is read-only: upload to a server started with --writable.",
            READ_ONLY,
        )
    resumed_upload = _find_resumable_upload(connection, request, resume)
    target = resumed_upload or _create_upload(connection, request)
    version = _get_shared_version(connection, request)
    checksums = _fetch_checksums(connection, target) if resumed_upload else {}
    indices = ChunkSelection(request.array, version, target.chunk_shape, checksums or ())
    upload_progress = UploadProgress(len(indices), progress, cancel)
    # Outside the `try`, because declining must not discard the chunks that were sent earlier.
    if resumed_upload:
        _confirm_limitations(connection, request, target, confirm, _MIN_RESUMED_TTL_FRACTION)
    try:
        if not resumed_upload:
            _confirm_limitations(connection, request, target, confirm, min_ttl_fraction=1.0)
        should_skip_empty = is_label_set_id(target.array_id) and checksums is not None
        sender = ChunkSender(
            connection,
            target,
            request.array,
            upload_progress,
            should_skip_empty,
            checksums or {},
            version,
        )
        stored_count = sender.send_chunks(indices)
        if request.features is not None and connection.supports(extensions.LABEL_FEATURES):
            send_features = partial(put_features, connection, target, request.features)
            call_until_available(send_features, connection, upload_progress)
        upload_progress.raise_if_cancelled()
    except (errors.UploadCancelledError, errors.InvalidRequestError, errors.UploadWarning) as error:
        # These failures cannot be resumed, so release the name. Others leave the upload pending.
        with suppress(errors.BiotensorError):
            _discard_pending_upload(connection, target, str(error))
        raise
    call_until_available(
        lambda: _publish_upload(connection, target, stored_count), connection, upload_progress
    )
    upload_progress.mark_complete()
    return call_until_available(
        lambda: _describe_upload(connection, target.array_id), connection, upload_progress
    )


def set_upload_state(
    connection: Connection, array_id: str, state: str, reason: str = ""
) -> UploadStatus | None:
    """Set an upload's state, and return its status; None if `array_id` is not an upload."""
    request = wire_pb2.SetUploadStatus(array_id=array_id, state=state, reason=reason)
    status = connection.call_action("set_upload_status", request, wire_pb2.UploadStatus)
    return parse_upload_status(status)


def _discard_pending_upload(connection: Connection, target: TensorInfo, reason: str) -> None:
    """Discard `target`, unless another client has published it or has reused its name."""
    current_info = _describe_upload(connection, target.array_id)
    is_pending = current_info.upload_status and current_info.upload_status.state == "PENDING"
    if is_pending and current_info.content_version == target.content_version:
        set_upload_state(connection, target.array_id, "DISCARDED", reason)


def _get_shared_version(connection: Connection, request: UploadRequest) -> LabelVersion | None:
    """Return the version of `request` if the server can copy its base."""
    return (
        request.version
        if request.version and connection.supports(extensions.LABEL_VERSIONS)
        else None
    )


def _describe_upload(connection: Connection, array_id: str) -> TensorInfo:
    return describe_tensor(connection, array_id, ("upload_status", "pyramid"))


def _find_resumable_upload(
    connection: Connection, request: UploadRequest, resume: bool
) -> TensorInfo | None:
    """Return the pending upload to resume, or None if the name is available."""
    try:
        existing = _describe_upload(connection, request.array_id)
    except errors.NotFoundError:
        return None
    state = existing.upload_status and existing.upload_status.state
    name = get_short_name(request.array_id)
    if state == "DISCARDED":
        return None
    if state != "PENDING":
        raise errors.UploadError(f"The name {name!r} is taken: choose another.", "name_taken")
    if not resume:
        raise errors.UploadError(
            f"An unfinished upload has the name {name!r}: "
            "resume it, discard it, or choose another.",
            "name_pending",
        )
    array = request.array
    version = _get_shared_version(connection, request)
    has_same_layout = (
        existing.dim_labels == array.dim_labels
        and existing.shape == array.shape
        and existing.dtype == array.dtype
        and existing.base_snapshot == (version.base.snapshot if version else b"")
    )
    if not has_same_layout or _has_other_transform(connection, request, existing):
        raise errors.UploadError(
            f"The unfinished upload {name!r} has a different shape, dtype, axes, pixel size, "
            "position, direction or base: discard it, or choose another name.",
            "name_pending",
        )
    return existing


def _has_other_transform(
    connection: Connection, request: UploadRequest, existing: TensorInfo
) -> bool:
    """Return whether a server that keeps transforms has another one for `existing`."""
    if request.transform is None or not connection.supports(extensions.UPLOAD_METADATA):
        return False
    if _is_calibration_lost(request, existing):
        return True
    if not connection.supports(extensions.UPLOAD_DIRECTIONS):
        return False
    stored = get_transform(describe_tensor(connection, existing.array_id, ("metadata_json",)))
    requested = request.transform.to_standard_units()
    return not (
        np.allclose(stored.offset, requested.offset, rtol=1e-9)
        and np.allclose(stored.direction_matrix, requested.direction_matrix)
        and [axis.orientation for axis in stored.axes]
        == [axis.orientation for axis in requested.axes]
    )


def _create_upload(connection: Connection, request: UploadRequest) -> TensorInfo:
    """Create the pending upload, and return its description with the TTL that was granted."""
    array = request.array
    metadata: Metadata = {}
    # Other servers reject metadata on a field.
    if connection.supports(extensions.UPLOAD_METADATA):
        transform = request.transform or Transform.from_axes(array.dim_labels)
        metadata |= build_ome_attributes(transform, request.channels)
    if request.image_label:
        metadata["image-label"] = request.image_label
    version = _get_shared_version(connection, request)
    descriptor = wire_pb2.TensorDescriptor(
        array_id=f"zarr://{request.array_id}",
        dim_labels=array.dim_labels,
        shape=array.shape,
        chunk_shape=_choose_chunk_shape(array),
        dtype=array.dtype.str,
        metadata_json=json.dumps(metadata) if metadata else "",
        physical_scale=[axis.scale for axis in request.calibration],
        physical_unit=[axis.unit for axis in request.calibration],
        ttl_seconds=request.ttl_seconds,
        base_id=version.base.array_id if version else "",
        base_snapshot=version.base.snapshot if version else b"",
    )
    # The server may have to copy the entire base.
    timeout = BULK_TIMEOUT if version else None
    response = connection.call_action("add_tensor", descriptor, wire_pb2.TensorDescriptor, timeout)
    ttl_seconds = response.ttl_seconds if response.HasField("ttl_seconds") else None
    return replace(_describe_upload(connection, response.array_id), ttl_seconds=ttl_seconds)


def _choose_chunk_shape(array: UploadArray) -> Shape:
    """Return the chunk shape to request: tiles of one plane, which are fastest to view.

    For a dask array, the tiles follow its blocks, so that rechunking needs no shuffle.
    """
    plane_axes = axes.get_plane_axes(array.dim_labels, array.shape)
    if is_dask_array(array.data):
        block_shape = array.reorder_values(list(map(max, array.data.chunks)), 1)
        block_plane_pixels = math.prod(block_shape[axis] for axis in plane_axes)
        plane_pixels = math.prod(array.shape[axis] for axis in plane_axes)
        if block_plane_pixels < min(_MIN_BLOCK_PLANE_PIXELS, plane_pixels):
            return block_shape
        return tuple(size if axis in plane_axes else 1 for axis, size in enumerate(block_shape))
    tile_sizes = [_TILE_SIZE if axis in plane_axes else 1 for axis in range(len(array.shape))]
    tile_shape = grid.clip_chunk_shape(tile_sizes, array.shape)
    # Each chunk costs a call and a file, so small planes are sent together.
    other_axes = [axis for axis in range(len(array.shape)) if axis not in plane_axes]
    plane_count = _MIN_BLOCK_PLANE_PIXELS // math.prod(tile_shape)
    return merge_chunks(tile_shape, array.shape, other_axes, plane_count)


def _confirm_limitations(
    connection: Connection,
    request: UploadRequest,
    target: TensorInfo,
    confirm: Callable[[str], bool],
    min_ttl_fraction: float,
) -> None:
    """Call `confirm` if the server drops or changes anything, or needs more than the changes.

    A TTL is shortened if it is less than `min_ttl_fraction` of the requested one.
    """
    limitations = []
    if _is_calibration_lost(request, target):
        limitations.append("will not keep this upload's pixel size")
    elif transform := request.transform:
        has_direction = transform.direction or transform.is_anatomical
        if has_direction and not connection.supports(extensions.UPLOAD_DIRECTIONS):
            limitations.append("will not keep this upload's orientation")
        elif transform.offset.any() and not connection.supports(extensions.UPLOAD_METADATA):
            limitations.append("will not keep this upload's position")
    if request.features is not None and not connection.supports(extensions.LABEL_FEATURES):
        limitations.append("will not keep this upload's features")
    elif request.text_columns:
        limitations.append(
            f"will keep the features {', '.join(map(repr, request.text_columns))} as text"
        )
    if request.version and not _get_shared_version(connection, request):
        size = format_bytes(math.prod(target.shape) * target.dtype.itemsize)
        limitations.append(
            f"cannot copy the base, so the entire label set must be sent: up to {size}"
        )
    granted_ttl, requested_ttl = target.ttl_seconds, request.ttl_seconds
    # One second of tolerance, for the time between the request and the reply.
    if granted_ttl is not None and (
        requested_ttl is None or granted_ttl < requested_ttl * min_ttl_fraction - 1
    ):
        limitations.append(f"will delete it after {timedelta(seconds=granted_ttl)}")
    if limitations:
        message = f"The server {' and '.join(limitations)}."
        if not confirm(message):
            raise errors.UploadCancelledError(message, "declined")


def _is_calibration_lost(request: UploadRequest, target: TensorInfo) -> bool:
    """Return whether any pixel size of `target` differs from the requested one."""
    stored_calibration = map(AxisCalibration, target.physical_scale, target.physical_unit)
    for requested_axis, stored_axis in zip(request.calibration, stored_calibration, strict=False):
        requested_scale, requested_unit = _normalize_pixel_size(requested_axis)
        stored_scale, stored_unit = _normalize_pixel_size(stored_axis)
        is_same_scale = math.isclose(requested_scale, stored_scale, rel_tol=1e-6)
        if not is_same_scale or requested_unit != stored_unit:
            return True
    return False


def _normalize_pixel_size(axis: AxisCalibration) -> tuple[float, str]:
    """Return the scale and the unit of `axis`, in standard units if it can be converted."""
    axis = axis.to_standard_units() or axis
    return axis.scale, (axis.unit if axis.scale else "")


def _fetch_checksums(connection: Connection, target: TensorInfo) -> dict[Index, int | None] | None:
    """Fetch the checksums of an upload's stored chunks; None if the server cannot list them."""
    if not connection.supports(extensions.UPLOAD_CHUNKS):
        return None
    replies = connection.stream_action(extensions.UPLOAD_CHUNKS, target.array_id.encode())
    return {tuple(index): crc for reply in replies for index, crc in json.loads(reply)["chunks"]}


def _publish_upload(connection: Connection, target: TensorInfo, chunk_count: int) -> None:
    """Set the upload to READY, after verifying that the server has `chunk_count` chunks of it."""
    current_info = _describe_upload(connection, target.array_id)
    status = current_info.upload_status
    if (
        current_info.content_version != target.content_version
        or not status
        or status.uploaded_chunks != chunk_count
    ):
        raise errors.UploadError(
            f"The server does not have the {chunk_count} chunks that were sent for "
            f"{target.array_id!r}, so the upload was not published: resume it.",
            "incomplete",
        )
    set_upload_state(connection, target.array_id, "READY")
