"""Fetch and validate the description of a tensor."""

import json
import math
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import axes, grid, pyramid
from napari_biotensor.core.absent_planes import AbsentPlanes
from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.dtypes import parse_dtype, to_native_dtype
from napari_biotensor.core.frames import FrameStatus
from napari_biotensor.core.grid import MAX_NDIM, Shape
from napari_biotensor.core.member_layout import MemberLayout, parse_layout
from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata, unwrap_ome_attributes
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError
from napari_biotensor.core.pyramid import Level
from napari_biotensor.errors import (
    AbsentPlaneWarning,
    ContentChangedError,
    IncompatibleServerError,
    InvalidRequestError,
    NotFoundError,
)
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.array_ids import get_field, is_label_set_id

T = TypeVar("T")
UploadState = Literal["PENDING", "READY", "DISCARDED"]
_UPLOAD_STATES: dict[int, UploadState] = {1: "PENDING", 2: "READY", 3: "DISCARDED"}


@dataclass(frozen=True)
class UploadStatus:
    """The progress of an upload.

    Attributes
    ----------
    state : {"PENDING", "READY", "DISCARDED"}
        Only a READY upload can be read.
    expected_chunks : int
        Number of chunks in the tensor.
    uploaded_chunks : int
        Number of chunks that the server has stored.
    reason : str
        The reason that the upload was discarded.
    """

    state: UploadState
    expected_chunks: int
    uploaded_chunks: int
    reason: str

    @property
    def fraction(self) -> float:
        """Progress from 0 to 1."""
        return self.uploaded_chunks / max(self.expected_chunks, 1)


@dataclass(frozen=True)
class TensorInfo:
    """The description of a tensor at the time of `Client.describe`.

    Attributes
    ----------
    array_id : str
        Identifier of the tensor on its server.
    link : str
        Link to the tensor. It never contains a token.
    dim_labels : tuple of str
        Axis names.
    shape : tuple of int
        Shape at full resolution.
    dtype : numpy.dtype
        Pixel type, in native byte order.
    chunk_shape : tuple of int
        Shape of the chunks in which level 0 is transferred.
    pyramid : tuple of Level
        Finest first: the server's valid levels, then computed levels if those are too large.
    physical_scale : tuple of float
        Pixel size of level 0 along each axis; 0.0 means unknown.
    physical_unit : tuple of str
        Unit of each pixel size; "" means unknown.
    content_version : bytes or None
        An opaque value that changes with the pixels; None if the server has none.
    upload_status : UploadStatus or None
        None unless the tensor is an upload.
    is_resident : bool or None
        Whether the files are stored locally on the server; None if unknown or not requested.
    ttl_seconds : int or None
        Time until the server deletes the upload; None if it is kept.
    metadata : dict
        OME metadata; empty unless it was requested.
    source_name : str
        Name of the tensor's file. Our server sends it with the metadata.
    has_siblings : bool
        Whether that file has other images. Our server sends it with the metadata.
    snapshot : bytes
        Identifies the pixels as they were at this time, even if `content_version` lags behind a
        write to a large store. Only our server sends it.
    is_volatile : bool
        Whether the server learns of a change to a chunk only when that chunk is requested.
    absent_planes : AbsentPlanes or None
        The planes that the file declares and does not contain. Its `mask` is a boolean array that
        broadcasts to `shape`. None if there are none, or if the server does not report them.
    frames : FrameStatus or None
        The progress of a time-lapse or a file series on our server; otherwise None.
    feature_count : int
        Rows of a label set's feature table that `metadata` does not hold. Our server sends it
        with the metadata.
    max_label : int or None
        A bound on the labels of an uploaded set and of its earlier versions, if one is known.
    base_snapshot : bytes
        For a version of a label set: the `snapshot` of its base.
    """

    array_id: str
    link: str
    dim_labels: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    chunk_shape: Shape
    pyramid: tuple[Level, ...]
    physical_scale: tuple[float, ...]
    physical_unit: tuple[str, ...]
    content_version: bytes | None
    upload_status: UploadStatus | None
    is_resident: bool | None
    ttl_seconds: int | None
    metadata: Metadata = field(repr=False, hash=False)
    source_name: str = ""
    has_siblings: bool = False
    snapshot: bytes = field(default=b"", repr=False, compare=False)
    is_volatile: bool = field(default=False, repr=False)
    absent_planes: AbsentPlanes | None = field(default=None, repr=False)
    frames: FrameStatus | None = field(default=None, repr=False, compare=False)
    feature_count: int = field(default=0, repr=False)
    max_label: int | None = field(default=None, repr=False)
    base_snapshot: bytes = field(default=b"", repr=False)

    @property
    def nbytes(self) -> int:
        """Uncompressed size at full resolution."""
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def member_layout(self) -> MemberLayout | None:
        """The wells or tiles of a plate or a mosaic. It is None unless `metadata` was requested."""
        return parse_layout(self.metadata)

    @property
    def is_label_set(self) -> bool:
        """Whether the values are label ids."""
        return is_label_set_id(self.array_id) or "image-label" in self.metadata


def describe_tensor(
    connection: Connection,
    array_id: str,
    fields: Collection[str],
    *,
    known_snapshot: bytes = b"",
    exact_version: bool = False,
) -> TensorInfo:
    """Fetch the description of `array_id`, including the optional descriptor `fields`.

    Our server repeats `known_snapshot` unless it knows of a change since. With `exact_version`,
    it checks every file of the tensor for `content_version`.
    """
    request = wire_pb2.TensorReadOption(
        array_id=array_id, known_snapshot=known_snapshot, exact_version=exact_version
    )
    request.fields.paths.extend(fields)
    try:
        descriptor, _ = connection.get_flight_info(request)
    except NotFoundError as error:
        raise NotFoundError(
            f"{connection.link} has no image {array_id!r}: check the id against its catalog.",
            error.reason,
        ) from error
    if not descriptor.chunk_shape and descriptor.shape and min(descriptor.shape) > 0:
        descriptor.chunk_shape[:] = _fetch_chunk_shape(connection, descriptor)
    try:
        link = connection.link.with_array_id(descriptor.array_id or array_id)
        return _parse_descriptor(descriptor, str(link))
    except ValueError as error:
        raise IncompatibleServerError(
            f"{connection.link} sent an invalid descriptor for {array_id=} ({error}): "
            "report this to its administrator."
        ) from error


def with_label_pyramid(info: TensorInfo) -> TensorInfo:
    """Return a copy of `info` whose pyramid has no level that is computed by averaging."""
    if info.dtype.kind not in "biu":
        raise InvalidRequestError(
            f"Labels must have an integer dtype; {info.array_id!r} has dtype {info.dtype}."
        )
    # The stored levels of an image may be averaged; those of a label set are not.
    levels = tuple(
        level
        if level.method == NEAREST or (level.native and info.is_label_set) or not level.is_reduced
        else _to_sampled_level(info, level)
        for level in info.pyramid
    )
    return replace(info, pyramid=levels)


def can_view_as_rgb(dim_labels: Sequence[str], shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Return whether an array could be a color image whose last axis has no name."""
    has_unnamed_axes = not any(map(axes.get_role, dim_labels))
    return has_unnamed_axes and len(shape) > 2 and shape[-1] in (3, 4) and dtype == np.uint8


def with_rgb_axes(info: TensorInfo) -> TensorInfo:
    """Return a copy of `info` whose last axes are y, x and color samples."""
    if axes.find_samples_axis(info.dim_labels, info.shape) is not None:
        return info
    if not can_view_as_rgb(info.dim_labels, info.shape, info.dtype):
        raise InvalidRequestError(
            "Only a uint8 array with unnamed axes and a last axis of 3 or 4 opens as RGB; "
            f"{info.array_id!r} has the axes {info.dim_labels}, shape {info.shape} and dtype "
            f"{info.dtype}."
        )
    dim_labels = (*info.dim_labels[:-3], "y", "x", "s")
    levels = pyramid.build_pyramid(info.pyramid[:1], dim_labels, info.shape, is_label_set=False)
    return replace(info, dim_labels=dim_labels, pyramid=levels)


def warn_of_filled_planes(info: TensorInfo) -> None:
    """Issue an `AbsentPlaneWarning` if some planes of the tensor read as zeros."""
    if info.absent_planes and info.absent_planes.are_filled:
        message = (
            f"{info.absent_planes} of {info.array_id!r} were never acquired, and "
            "read as zeros: exclude TensorInfo.absent_planes.mask from measurements."
        )
        warnings.warn(message, AbsentPlaneWarning, stacklevel=3)


def get_level(levels: Sequence[T], index: int) -> T:
    """Return `levels[index]`. Raise `InvalidRequestError` if `index` is out of range."""
    if not -len(levels) <= index < len(levels):
        raise InvalidRequestError(
            f"level={index} is out of range; expected 0 to {len(levels) - 1}."
        )
    return levels[index]


def parse_upload_status(status: wire_pb2.UploadStatus) -> UploadStatus | None:
    """Convert the wire message. Return None if it has no known state, as for a served file."""
    state = _UPLOAD_STATES.get(status.state)
    return state and UploadStatus(
        state, status.expected_chunks, status.uploaded_chunks, status.reason
    )


def make_content_changed_error(info: TensorInfo) -> ContentChangedError:
    """Return the error for a tensor that has changed since `info` was fetched."""
    return ContentChangedError(
        f"The data of {info.array_id!r} changed after it was opened: "
        "open it again to read the current version."
    )


def _to_sampled_level(info: TensorInfo, level: Level) -> Level:
    sampled_level = pyramid.make_computed_level(info.shape, level.factors, NEAREST)
    # The grids of a computed level do not depend on its method.
    return sampled_level if level.native else replace(level, method=NEAREST, origin=())


def _fetch_chunk_shape(connection: Connection, descriptor: wire_pb2.TensorDescriptor) -> list[int]:
    first_pixel = grid.make_full_box((1,) * len(descriptor.shape))
    # The plan for one pixel has the shape of the chunk that contains it.
    return list(connection.plan_chunks(descriptor.array_id, first_pixel)[0].shape)


def _parse_descriptor(descriptor: wire_pb2.TensorDescriptor, link: str) -> TensorInfo:
    """Convert the wire message. Raise `ValueError` if it is invalid."""
    shape = tuple(descriptor.shape)
    ndim = len(shape)
    dtype = to_native_dtype(parse_dtype(descriptor.dtype))
    if ndim > MAX_NDIM or min(shape, default=0) < 0 or math.prod(shape) >= 2**63:
        raise ValueError(f"{shape=}")
    chunk_shape = tuple(descriptor.chunk_shape) or (1,) * ndim
    if not _is_valid_chunk_shape(chunk_shape, ndim):
        raise ValueError(f"{chunk_shape=}")
    dim_labels = (
        tuple(descriptor.dim_labels)
        if len(descriptor.dim_labels) == ndim
        else axes.make_default_labels(ndim)
    )
    metadata = _parse_metadata(descriptor.metadata_json)
    scale, unit = tuple(descriptor.physical_scale), tuple(descriptor.physical_unit)
    if len(scale) != ndim or len(unit) != ndim:
        scale, unit = (0.0,) * ndim, ("",) * ndim
        with suppress(UnsupportedTransformError):  # The pixels can still be read as an array.
            calibration = parse_transform(metadata, dim_labels, get_field(descriptor.array_id)).axes
            scale = tuple(axis.scale for axis in calibration)
            unit = tuple(axis.unit for axis in calibration)
    advertised_levels = [
        Level(
            tuple(level.scale_hint),
            level.reduction_method or NEAREST,
            tuple(level.shape),
            level.native,
            tuple(level.chunk_shape) if _is_valid_chunk_shape(level.chunk_shape, ndim) else (),
            tuple(level.tile_shape) if _is_valid_chunk_shape(level.tile_shape, ndim) else (),
            tuple(level.spacing),
            tuple(level.origin),
        )
        for level in descriptor.exact_pyramid or descriptor.pyramid
    ]
    info = TensorInfo(
        descriptor.array_id,
        link,
        dim_labels,
        shape,
        dtype,
        chunk_shape,
        pyramid.build_pyramid(advertised_levels, dim_labels, shape, is_label_set=False),
        scale,
        unit,
        descriptor.content_version if descriptor.HasField("content_version") else None,
        parse_upload_status(descriptor.upload_status),
        descriptor.is_resident if descriptor.HasField("is_resident") else None,
        descriptor.ttl_seconds if descriptor.HasField("ttl_seconds") else None,
        metadata,
        descriptor.source_name,
        descriptor.has_siblings,
        descriptor.snapshot,
        descriptor.is_volatile,
        _parse_absent_planes(descriptor.absent_planes, shape),
        _parse_frames(descriptor.frames) if descriptor.HasField("frames") and shape else None,
        descriptor.feature_count,
        descriptor.max_label if descriptor.HasField("max_label") else None,
        descriptor.base_snapshot,
    )
    return with_label_pyramid(info) if info.is_label_set and dtype.kind in "biu" else info


def _parse_frames(message: wire_pb2.FrameProgress) -> FrameStatus:
    return FrameStatus(
        message.complete_count,
        message.is_live,
        message.final_count,
        message.lineage,
        message.write_timeout,
    )


def _parse_absent_planes(message: wire_pb2.PlaneMask, shape: Shape) -> AbsentPlanes | None:
    if not message.bits:
        return None
    mask_shape = tuple(message.shape)
    if len(mask_shape) != len(shape) or np.broadcast_shapes(mask_shape, shape) != shape:
        raise ValueError(f"absent_planes.shape={mask_shape}")
    if math.prod(mask_shape) > 8 * len(message.bits):
        raise ValueError(f"absent_planes.bits has only {len(message.bits)} bytes")
    return AbsentPlanes(mask_shape, message.bits, message.are_filled)


def _is_valid_chunk_shape(chunk_shape: Sequence[int], ndim: int) -> bool:
    return len(chunk_shape) == ndim and min(chunk_shape, default=1) >= 1


def _parse_metadata(metadata_json: str) -> Metadata:
    try:
        metadata = get_nested(json.loads(metadata_json or "{}"), "metadata")
    except (ValueError, RecursionError) as error:
        raise ValueError("metadata_json is not valid JSON") from error
    return unwrap_ome_attributes(metadata) if isinstance(metadata, dict) else {}
