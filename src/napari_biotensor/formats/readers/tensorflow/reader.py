"""Read TensorFlow tensor bundles (checkpoints and SavedModel variables), one tensor per entry."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import google_crc32c
import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import get_cached_frame
from napari_biotensor.formats.model import NOT_SERVED, Dataset, PathCheck, StoredLevel, Tensor
from napari_biotensor.formats.readers.tensorflow import bundle_pb2
from napari_biotensor.formats.readers.tensorflow.index import (
    encode_slice_key,
    mask_checksum,
    read_index_entries,
)
from napari_biotensor.formats.readers.tensorflow.values import (
    MAX_VARIANT_BYTES,
    VARIANT,
    decode_tensor_values,
    get_dim_labels,
    get_served_dtype,
    get_stored_dtype,
    get_tensor_shape,
    get_unsupported_reason,
    iter_variant_tensors,
    parse_variants,
    to_served_array,
)

# The version of the bundle format that this module reads.
BUNDLE_VERSION = 1
_CHECKSUM_BUFFER_BYTES = 4 * 2**20


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the .index file at `path`. The data shards are the members of the dataset."""
    bundle = _TensorBundle(path, check_paths)
    tensors = tuple(bundle.iter_tensors())
    metadata: Metadata = {}
    if bundle.skip_reasons:
        metadata[NOT_SERVED] = bundle.skip_reasons
    if bundle.variants:
        metadata["variants"] = bundle.variants
    return Dataset(path, "tensorflow", tensors, metadata, bundle.shard_paths)


class _TensorBundle:
    """The parsed index of a bundle. `iter_tensors` populates `skip_reasons` and `variants`."""

    def __init__(self, path: str, check_paths: PathCheck) -> None:
        self._path = path
        self._entries = read_index_entries(path)
        if b"" not in self._entries:
            raise ValueError("the table has no tensor bundle header")
        header = bundle_pb2.Header.FromString(self._entries[b""])
        version = header.version
        if version.min_consumer > BUNDLE_VERSION or BUNDLE_VERSION in version.bad_consumers:
            required_version = max(version.min_consumer, BUNDLE_VERSION + 1)
            raise ValueError(
                f"the bundle requires a reader for version {required_version}; "
                f"the supported version is {BUNDLE_VERSION}"
            )
        self._byte_order = ">" if header.endianness else "<"
        self.shard_paths = tuple(_iter_shard_paths(path, header.num_shards, check_paths))
        self.skip_reasons: dict[str, str] = {}
        self.variants: dict[str, Metadata] = {}

    def iter_tensors(self) -> Iterator[Tensor]:
        for key, value in self._entries.items():
            # The header has the empty key, and the keys of slices start with a zero byte.
            if key[:1] in (b"", b"\x00"):
                continue
            name = key.decode(errors="backslashreplace")
            entry = bundle_pb2.Entry.FromString(value)
            if reason := get_unsupported_reason(entry.dtype, entry.shape):
                self.skip_reasons[name] = reason
            elif entry.dtype == VARIANT:
                yield from self._iter_variant_children(name, entry)
            else:
                if entry.slices:
                    level = self._make_sliced_level(name, key, entry)
                else:
                    level = self._make_level(name, entry)
                yield self._build_tensor(name, entry.dtype, entry.shape, level)

    def _build_tensor(
        self, name: str, data_type: int, shape: bundle_pb2.Shape, level: StoredLevel
    ) -> Tensor:
        labels, dtype = get_dim_labels(shape), get_served_dtype(data_type)
        return Tensor(name, labels, dtype, (level,), (self._path, *self.shard_paths))

    def _get_shard_path(self, name: str, entry: bundle_pb2.Entry) -> str:
        shard_count = len(self.shard_paths)
        if not 0 <= entry.shard_id < shard_count:
            raise ValueError(
                f"{name!r} has shard_id={entry.shard_id}; expected 0 to {shard_count - 1}"
            )
        return self.shard_paths[entry.shard_id]

    def _make_level(self, name: str, entry: bundle_pb2.Entry) -> StoredLevel:
        """Return a level for a contiguous entry. The first read verifies its checksum."""
        shard_path = self._get_shard_path(name, entry)
        shape = get_tensor_shape(entry.shape)
        dtype = get_stored_dtype(entry.dtype, self._byte_order)
        expected_size = math.prod(shape) * dtype.itemsize
        if entry.size != expected_size:
            raise ValueError(
                f"{name!r} has {entry.size} bytes; expected {expected_size} for shape {shape}"
            )
        raw_level = raw.make_level(shard_path, entry.offset, dtype, shape)
        compute_checksum = partial(_compute_checksum, shard_path, entry.offset, entry.size)

        def read_box(box: Box) -> Pixels:
            checksum = get_cached_frame(shard_path, (entry.offset, entry.size), compute_checksum)
            if checksum != entry.crc32c:
                shard_name = os.path.basename(shard_path)
                raise ReadError(f"{name!r} has a checksum mismatch in {shard_name}.")
            return to_served_array(raw_level.read_box(box), entry.dtype)

        return replace(raw_level, read_box=read_box)

    def _make_sliced_level(self, name: str, key: bytes, entry: bundle_pb2.Entry) -> StoredLevel:
        """Return a level that assembles a variable from the separate entries of its slices."""
        shape = get_tensor_shape(entry.shape)
        slice_boxes: list[Box] = []
        slice_levels: list[StoredLevel] = []
        for slice_spec in entry.slices:
            extents = [
                (extent.start, extent.length if extent.HasField("length") else -1)
                for extent in slice_spec.extent
            ]
            slice_box = tuple(
                slice(0, size) if length < 0 else slice(start, start + length)
                for (start, length), size in zip(extents, shape, strict=True)
            )
            slice_key = encode_slice_key(key, extents)
            slice_entry = bundle_pb2.Entry.FromString(self._entries.get(slice_key, b""))
            slice_shape = get_tensor_shape(slice_entry.shape)
            if slice_entry.dtype != entry.dtype or slice_shape != grid.get_box_shape(slice_box):
                raise ValueError(f"a slice of {name!r} is missing, or has the wrong shape or dtype")
            slice_boxes.append(slice_box)
            slice_levels.append(self._make_level(name, slice_entry))
        if not _is_partition(slice_boxes, shape):
            raise ValueError(f"the slices of {name!r} have a gap or an overlap")

        def read_box(box: Box) -> Pixels:
            pixels = np.empty(grid.get_box_shape(box), get_served_dtype(entry.dtype))
            for slice_box, level in zip(slice_boxes, slice_levels, strict=True):
                intersection = grid.intersect_boxes(box, slice_box)
                if min(grid.get_box_shape(intersection), default=1) > 0:
                    source_box = grid.to_relative_box(intersection, grid.get_box_start(slice_box))
                    target_box = grid.to_relative_box(intersection, grid.get_box_start(box))
                    pixels[target_box] = level.read_box(source_box)
            return pixels

        return StoredLevel(shape, slice_levels[0].block_shape, read_box)

    def _iter_variant_children(self, name: str, entry: bundle_pb2.Entry) -> Iterator[Tensor]:
        """Yield the numeric tensors that are nested in a variant entry."""
        if self._byte_order == ">" or entry.slices or entry.size > MAX_VARIANT_BYTES:
            self.skip_reasons[name] = "The variant is big-endian, sliced or larger than 256 MiB."
            return
        shard_path = self._get_shard_path(name, entry)
        variant_count = math.prod(get_tensor_shape(entry.shape))

        def iter_children() -> Iterator[tuple[str, bundle_pb2.Variant, bundle_pb2.Tensor | None]]:
            data = raw.read_range(shard_path, entry.offset, entry.size)
            return iter_variant_tensors(name, parse_variants(data, variant_count, entry.crc32c))

        def read_child_box(child_name: str, box: Box) -> Pixels:
            def decode_child() -> Pixels:
                return next(
                    decode_tensor_values(message)
                    for candidate_name, _, message in iter_children()
                    if message and candidate_name == child_name
                )

            values = get_cached_frame(shard_path, (entry.offset, child_name), decode_child)
            return np.asarray(values[box])

        for child_name, variant, message in iter_children():
            if message is None:
                self.variants[child_name] = {
                    "type_name": variant.type_name,
                    "metadata_bytes": len(variant.metadata),
                }
                continue
            shape = get_tensor_shape(message.tensor_shape)
            if reason := get_unsupported_reason(message.dtype, message.tensor_shape):
                self.skip_reasons[child_name] = reason
            elif math.prod(shape) > MAX_VARIANT_BYTES:
                self.skip_reasons[child_name] = (
                    f"The shape {list(shape)} is too large for a tensor in a variant."
                )
            else:
                level = StoredLevel(shape, shape, partial(read_child_box, child_name))
                tensor = self._build_tensor(child_name, message.dtype, message.tensor_shape, level)
                yield replace(tensor, metadata={"type_name": variant.type_name})


def _iter_shard_paths(index_path: str, shard_count: int, check_paths: PathCheck) -> Iterator[str]:
    for shard_id in range(shard_count):
        path = f"{os.path.splitext(index_path)[0]}.data-{shard_id:05}-of-{shard_count:05}"
        check_paths([path])
        if not os.path.isfile(path):
            raise ReadError(f"The checkpoint shard {os.path.basename(path)} is missing.")
        yield path


def _compute_checksum(path: str, offset: int, size: int) -> Pixels:
    """Return the masked CRC-32C of a byte range, as an array so that the frame cache accepts it."""
    crc = 0
    with open(path, "rb") as file:
        for start in range(0, size, _CHECKSUM_BUFFER_BYTES):
            data = raw.read_at(file, offset + start, min(_CHECKSUM_BUFFER_BYTES, size - start))
            crc = google_crc32c.extend(crc, data)
    return np.array(mask_checksum(crc))


def _is_partition(boxes: list[Box], shape: Shape) -> bool:
    """Return whether `boxes` cover every element of `shape` exactly once."""
    starts = np.array([grid.get_box_start(box) for box in boxes], np.int64)
    stops = starts + np.array([grid.get_box_shape(box) for box in boxes], np.int64)
    overlaps = (
        (np.maximum(starts[:i], starts[i]) < np.minimum(stops[:i], stops[i])).all(axis=1).any()
        for i in range(1, len(boxes))
    )
    element_count = sum(math.prod(grid.get_box_shape(box)) for box in boxes)
    is_in_bounds = (starts >= 0).all() and (stops <= shape).all()
    return bool(is_in_bounds and element_count == math.prod(shape) and not any(overlaps))
