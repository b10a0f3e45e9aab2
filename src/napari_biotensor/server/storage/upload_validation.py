"""Validation of an `add_tensor` request, and the defaults for its omitted fields."""

import json
import math
from dataclasses import dataclass, replace

from napari_biotensor.core import axes, grid
from napari_biotensor.core.chunking import choose_transfer_chunk
from napari_biotensor.core.dtypes import parse_dtype, to_native_dtype
from napari_biotensor.core.grid import MAX_NDIM, Shape
from napari_biotensor.core.label_sets import get_label_set_layout, map_base_axes
from napari_biotensor.core.metadata.ome_parsing import Metadata, parse_channels
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.protocol.array_ids import (
    FIELDS_MARKER,
    LABELS_MARKER,
    get_image_id,
    is_label_set_id,
)
from napari_biotensor.protocol.chunks.plain import MAX_CHUNK_BYTES
from napari_biotensor.protocol.upload_names import validate_upload_name
from napari_biotensor.protocol.wire_pb2 import TensorDescriptor
from napari_biotensor.server.storage.label_versions import LabelBase
from napari_biotensor.server.tensors.served_tensor import ServedTensor

MAX_UPLOAD_BYTES = 2**50
MAX_UPLOAD_CHUNKS = 2**27
MAX_METADATA_CHARACTERS = 16 * 2**20


@dataclass(frozen=True)
class UploadTarget:
    """The components of the `array_id` in an `add_tensor` request."""

    # The source id of a field, or the array id of a label set's image.
    parent_id: str
    name: str
    is_label_set: bool
    # With the scheme `cache://`, the server does not enlarge or split the requested chunk shape.
    preserves_chunk_shape: bool


@dataclass(frozen=True)
class ValidatedUpload:
    """A valid `add_tensor` request, with defaults applied."""

    array_id: str
    spec: ImageSpec
    ttl_seconds: int | None
    base: LabelBase | None = None


def parse_target(array_id: str) -> UploadTarget:
    """Parse and validate the `array_id` of an `add_tensor` request."""
    scheme, _, path = array_id.partition("://")
    is_label_set = is_label_set_id(path)
    parent_id, marker, name = path.partition(LABELS_MARKER if is_label_set else FIELDS_MARKER)
    if scheme not in ("zarr", "cache") or not marker or ("/" in parent_id and not is_label_set):
        # The value is not quoted, because a link with a token could be passed by mistake.
        raise _make_upload_error(
            "array_id must be zarr://<source>/@fields/<name> or zarr://<image>/@labels/<name>"
        )
    validate_upload_name(name, is_label_set=is_label_set)
    return UploadTarget(parent_id, name, is_label_set, preserves_chunk_shape=scheme == "cache")


def validate_upload(
    request: TensorDescriptor, target: UploadTarget, parent: ServedTensor | None
) -> ValidatedUpload:
    """Validate `request`. `parent` is the tensor `target.parent_id`, or None for scratch."""
    shape = tuple(request.shape)
    try:
        dtype = to_native_dtype(parse_dtype(request.dtype))
    except ValueError as error:
        raise _make_upload_error(str(error)) from error
    if dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise _make_upload_error(f"Zarr does not support dtype={dtype}")
    if not 0 < len(shape) <= MAX_NDIM or min(shape) < 1:
        raise _make_upload_error(f"shape must have 1 to {MAX_NDIM} positive sizes; got {shape}")
    if math.prod(shape) * dtype.itemsize > MAX_UPLOAD_BYTES:
        raise _make_upload_error(f"its size must be at most 1 PiB; got {shape=}, dtype={dtype}")
    if request.HasField("ttl_seconds") and request.ttl_seconds == 0:
        raise _make_upload_error("ttl_seconds must be positive, or omitted for no expiry; got 0")
    metadata = _parse_metadata(request.metadata_json)
    dim_labels = tuple(request.dim_labels)
    if target.is_label_set:
        if parent is None or is_label_set_id(parent.array_id):
            raise _make_upload_error(
                f"the parent of a label set must be an image; got {target.parent_id!r}"
            )
        if dtype.kind != "u":
            raise _make_upload_error(f"labels must have an unsigned integer dtype; got {dtype}")
        dim_labels = _resolve_label_set_axes(dim_labels, shape, parent)
        array_id = parent.array_id + LABELS_MARKER + target.name
    else:
        dim_labels = _resolve_field_axes(dim_labels, shape)
        array_id = target.parent_id + FIELDS_MARKER + target.name
    image_label = metadata.get("image-label", {} if target.is_label_set else None)
    spec = ImageSpec(
        target.name,
        dim_labels,
        shape,
        dtype,
        _resolve_chunk_shape(request, target, dim_labels, dtype.itemsize),
        _resolve_transform(request, metadata, dim_labels, parent),
        parse_channels(metadata, ""),
        image_label if isinstance(image_label, dict) else None,
    )
    return ValidatedUpload(array_id, spec, request.ttl_seconds or None)


def add_base(upload: ValidatedUpload, base: ServedTensor, snapshot: bytes) -> ValidatedUpload:
    """Return `upload` as a version of `base`, which must be unchanged since `snapshot`."""
    image_id, spec = get_image_id(upload.array_id), upload.spec
    if (
        not image_id
        or get_image_id(base.array_id) != image_id
        or base.tensor.dtype.kind not in "biu"
    ):
        raise _make_upload_error(
            f"its base must be a label set of its image; got {base.array_id!r}"
        )
    map_base_axes(base.tensor.dim_labels, base.tensor.shape, spec.dim_labels, spec.shape)
    base.version.verify_token(snapshot)
    has_same_array = (base.tensor.shape, base.tensor.dtype) == (spec.shape, spec.dtype)
    if has_same_array and base.fixed_chunk_shape:
        spec = replace(spec, chunk_shape=base.fixed_chunk_shape)
    return replace(upload, spec=spec, base=LabelBase(base, snapshot))


def _parse_metadata(metadata_json: str) -> Metadata:
    if len(metadata_json) > MAX_METADATA_CHARACTERS:
        raise _make_upload_error(
            f"metadata_json must have at most {MAX_METADATA_CHARACTERS:,} characters; "
            f"got {len(metadata_json):,}"
        )
    try:
        metadata = json.loads(metadata_json or "{}")
    except (ValueError, RecursionError) as error:
        raise _make_upload_error(f"metadata_json is not valid JSON ({error})") from error
    if not isinstance(metadata, dict):
        raise _make_upload_error(
            f"metadata_json must be a JSON object; got {type(metadata).__name__}"
        )
    return metadata


def _resolve_field_axes(dim_labels: tuple[str, ...], shape: Shape) -> tuple[str, ...]:
    """Validate and return `dim_labels`, or the default labels if it is empty."""
    ndim = len(shape)
    dim_labels = dim_labels or axes.make_default_labels(ndim)
    distinct_labels = {axes.normalize_label(label) for label in dim_labels if label}
    if len(distinct_labels) != ndim or len(dim_labels) != ndim:
        raise _make_upload_error(f"dim_labels must be {ndim} distinct names; got {dim_labels}")
    if axes.get_canonical_order(dim_labels, shape) != tuple(range(ndim)):
        raise _make_upload_error(
            f"dim_labels must end with z, y, x and color samples, in that order; got {dim_labels}"
        )
    return dim_labels


def _resolve_label_set_axes(
    dim_labels: tuple[str, ...], shape: Shape, image: ServedTensor
) -> tuple[str, ...]:
    """Validate a label set's layout against `image`, and return its `dim_labels`."""
    expected_labels, expected_shape = get_label_set_layout(
        image.tensor.dim_labels, image.tensor.shape
    )
    dim_labels = dim_labels or expected_labels
    normalized_labels = [axes.normalize_label(label) for label in dim_labels]
    normalized_expected_labels = [axes.normalize_label(label) for label in expected_labels]
    if shape != expected_shape or normalized_labels != normalized_expected_labels:
        raise _make_upload_error(
            f"a label set of this image must have dim_labels={expected_labels}, "
            f"shape={expected_shape}; got {dim_labels=}, {shape=}"
        )
    return dim_labels


def _resolve_chunk_shape(
    request: TensorDescriptor, target: UploadTarget, dim_labels: tuple[str, ...], itemsize: int
) -> Shape:
    shape = tuple(request.shape)
    requested_chunk_shape = tuple(request.chunk_shape) or (1,) * len(shape)
    if len(requested_chunk_shape) != len(shape) or min(requested_chunk_shape) < 1:
        raise _make_upload_error(
            f"chunk_shape must have {len(shape)} positive sizes; got {requested_chunk_shape}"
        )
    chunk_shape = grid.clip_chunk_shape(requested_chunk_shape, shape)
    if not (target.preserves_chunk_shape and request.chunk_shape):
        chunk_shape = choose_transfer_chunk(dim_labels, shape, chunk_shape, itemsize)
    if math.prod(chunk_shape) * itemsize > MAX_CHUNK_BYTES:
        raise _make_upload_error(
            f"a chunk must be at most {MAX_CHUNK_BYTES >> 20} MiB; got {chunk_shape=}, {itemsize=}"
        )
    if math.prod(grid.ceil_div(shape, chunk_shape)) > MAX_UPLOAD_CHUNKS:
        raise _make_upload_error(
            f"it must have at most {MAX_UPLOAD_CHUNKS:,} chunks; got {shape=}, {chunk_shape=}"
        )
    return chunk_shape


def _resolve_transform(
    request: TensorDescriptor,
    metadata: Metadata,
    dim_labels: tuple[str, ...],
    parent: ServedTensor | None,
) -> Transform:
    """Take the scales from `request`, or else from `metadata`, or else from `parent`."""
    try:
        transform = parse_transform(metadata, dim_labels, "")
    except UnsupportedTransformError as error:
        raise InvalidRequestError(str(error), "bad_upload") from error
    scales, units = request.physical_scale, request.physical_unit
    if scales or units:
        if not len(scales) == len(units) == len(dim_labels):
            raise _make_upload_error(
                f"physical_scale and physical_unit must have length ndim ({len(dim_labels)}); "
                f"got lengths {len(scales)} and {len(units)}"
            )
        if not all(0 <= scale < math.inf for scale in scales):
            raise _make_upload_error(
                f"physical_scale must be finite and non-negative; got {tuple(scales)}"
            )
        entries = zip(transform.axes, scales, units, strict=True)
        return replace(
            transform, axes=tuple(axis.with_scale(size, unit) for axis, size, unit in entries)
        )
    if parent is None or transform.is_calibrated or transform.direction:
        return transform
    # An axis of a different size may have been resampled, so it remains uncalibrated.
    parent_labels, parent_shape = parent.tensor.dim_labels, parent.tensor.shape
    sizes = dict(zip(map(axes.normalize_label, dim_labels), request.shape, strict=True))
    equal_labels = [
        label
        for label, size in zip(parent_labels, parent_shape, strict=True)
        if sizes.get(axes.normalize_label(label)) == size
    ]
    return parent.transform.select_axes(equal_labels).select_axes(dim_labels)


def _make_upload_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The upload was refused: {cause}.", "bad_upload")
