"""Read ONNX model initializers and standalone TensorProto files. No graph is executed."""

import math
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from napari_biotensor.core import axes
from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.protobuf import LENGTH_DELIMITED, ProtobufField, iter_fields
from napari_biotensor.formats.model import NOT_SERVED, Dataset, PathCheck, StoredLevel, Tensor
from napari_biotensor.formats.readers.onnx.values import (
    TensorSegment,
    get_served_dtype,
    get_unsupported_reason,
    make_segment_reader,
    parse_segment,
)


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the tensor headers of the .onnx model or the .pb tensor file at `path`."""
    skip_reasons: dict[str, str] = {}
    metadata: Metadata = {}
    if path.lower().endswith(".pb"):
        segments = _find_all_segments(_read_tensor_file(path, check_paths), check_paths)
        path = segments[0].path
        segments_by_name = {"": segments}
        metadata["name"] = segments[0].header.name
    else:
        segments_by_name = _read_initializers(path, check_paths, skip_reasons)
    tensors = []
    for name, segments in segments_by_name.items():
        header = segments[0].header
        if reason := get_unsupported_reason(header):
            skip_reasons[name or header.name] = reason
        else:
            tensors.append(_build_tensor(name, segments))
    members = sorted({file for tensor in tensors for file in tensor.header_files} - {path})
    tensors = [
        replace(tensor, header_files=tuple(dict.fromkeys([path, *tensor.header_files])))
        for tensor in tensors
    ]
    if skip_reasons:
        metadata[NOT_SERVED] = skip_reasons
    return Dataset(path, "onnx", tuple(tensors), metadata, tuple(members))


def _read_tensor_file(path: str, check_paths: PathCheck) -> TensorSegment:
    with open(path, "rb") as file:
        segment = parse_segment(file, 0, os.path.getsize(path), check_paths)
    if not segment.header.data_type:
        raise ReadError(f"{os.path.basename(path)} is not an ONNX tensor.")
    return segment


def _find_all_segments(segment: TensorSegment, check_paths: PathCheck) -> list[TensorSegment]:
    """Return `segment` and the other segments of its tensor, from .pb files in its directory."""
    if not segment.header.HasField("segment"):
        return [segment]
    directory, file_name = os.path.split(segment.path)
    segments = [segment]
    for name in os.listdir(directory or "."):
        if name.lower().endswith(".pb") and name != file_name and not name.startswith("."):
            path = os.path.join(directory, name)
            # The scanner lists an unreadable file separately, with its error.
            with suppress(OSError, ValueError):
                check_paths([path])
                other = _read_tensor_file(path, check_paths)
                if other.header.HasField("segment") and other.header.name == segment.header.name:
                    segments.append(other)
    return sorted(segments, key=lambda segment: segment.path)


def _read_initializers(
    path: str, check_paths: PathCheck, skip_reasons: dict[str, str]
) -> dict[str, list[TensorSegment]]:
    """Return the segments of each dense initializer, and add sparse ones to `skip_reasons`."""
    segments_by_name: dict[str, list[TensorSegment]] = defaultdict(list)
    with open(path, "rb") as file:
        model = ProtobufField(0, LENGTH_DELIMITED, 0, 0, os.path.getsize(path))
        graphs = _list_submessages(file, model, ModelProto.GRAPH_FIELD_NUMBER)
        if not graphs:
            raise ReadError(f"{os.path.basename(path)} is not an ONNX model.")
        for index, graph in enumerate(_iter_graphs(file, graphs)):
            prefix = f"subgraph {index}/" if index else ""
            for field in _list_submessages(file, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
                segment = parse_segment(file, field.start, field.stop, check_paths)
                segments_by_name[prefix + segment.header.name].append(segment)
            for sparse in _list_submessages(
                file, graph, GraphProto.SPARSE_INITIALIZER_FIELD_NUMBER
            ):
                for field in _list_submessages(file, sparse, SparseTensorProto.VALUES_FIELD_NUMBER):
                    name = parse_segment(file, field.start, field.stop, check_paths).header.name
                    skip_reasons[prefix + name] = "Sparse tensors are not supported."
    return segments_by_name


def _iter_graphs(file: IO[bytes], graphs: list[ProtobufField]) -> Iterator[ProtobufField]:
    """Yield `graphs` and their subgraphs: If branches and Loop bodies can have initializers."""
    field_numbers = AttributeProto.G_FIELD_NUMBER, AttributeProto.GRAPHS_FIELD_NUMBER
    for graph in graphs:
        yield graph
        for node in _list_submessages(file, graph, GraphProto.NODE_FIELD_NUMBER):
            for attribute in _list_submessages(file, node, NodeProto.ATTRIBUTE_FIELD_NUMBER):
                yield from _iter_graphs(file, _list_submessages(file, attribute, *field_numbers))


def _list_submessages(
    file: IO[bytes], message: ProtobufField, *field_numbers: int
) -> list[ProtobufField]:
    return [
        field
        for field in iter_fields(file, message.start, message.stop)
        if field.number in field_numbers and field.wire_type == LENGTH_DELIMITED
    ]


def _build_tensor(name: str, segments: list[TensorSegment]) -> Tensor:
    segments = _sort_and_validate_segments(segments)
    shape = tuple(segments[0].header.dims)
    dtype = get_served_dtype(segments[0].header)
    segment_starts = [segment.element_range.start for segment in segments]
    readers = [make_segment_reader(segment) for segment in segments]
    strides = raw.get_c_strides(shape, dtype.itemsize)

    def fetch_bytes(offset: int, size: int) -> bytes:
        start, stop = offset // dtype.itemsize, (offset + size) // dtype.itemsize
        buffers = []
        while start < stop:
            index = bisect_right(segment_starts, start) - 1
            end = min(stop, segments[index].element_range.stop)
            values = readers[index](start - segment_starts[index], end - segment_starts[index])
            buffers.append(values.astype(dtype, copy=False).tobytes())
            start = end
        return b"".join(buffers)

    def read_box(box: Box) -> Pixels:
        return raw.read_box(fetch_bytes, 0, dtype, strides, box)

    paths = {path for segment in segments for path in (segment.path, segment.data_path)}
    level = StoredLevel(shape, raw.get_block_shape(shape, strides), read_box)
    return Tensor(name, axes.make_default_labels(len(shape)), dtype, (level,), tuple(sorted(paths)))


def _sort_and_validate_segments(segments: Sequence[TensorSegment]) -> list[TensorSegment]:
    """Return the non-empty segments in element order.

    Raise `ReadError` unless `segments` cover every element of the tensor exactly once.
    """
    first = segments[0].header
    subject = f"The tensor {first.name!r}"
    element_count = math.prod(first.dims)
    if any(_get_type_and_dims(segment.header) != _get_type_and_dims(first) for segment in segments):
        raise ReadError(f"{subject} has segments that differ in shape or data type.")
    segments = sorted(
        segments, key=lambda segment: (segment.element_range.start, segment.element_range.stop)
    )
    covered_end = 0
    for segment in segments:
        begin, end = segment.element_range.start, segment.element_range.stop
        if not 0 <= begin <= end <= element_count:
            raise ReadError(
                f"{subject} has the segment [{begin}, {end}); "
                f"expected a range within [0, {element_count})."
            )
        if begin > covered_end:
            raise ReadError(f"{subject} has a gap: no segment contains [{covered_end}, {begin}).")
        overlap_end = min(covered_end, end)
        if begin < overlap_end:
            raise ReadError(
                f"{subject} has an overlap: two segments contain [{begin}, {overlap_end})."
            )
        covered_end = max(covered_end, end)
    if covered_end < element_count:
        raise ReadError(
            f"{subject} has a gap: no segment contains [{covered_end}, {element_count})."
        )
    return [segment for segment in segments if segment.element_range]


def _get_type_and_dims(header: TensorProto) -> tuple[int, ...]:
    return header.data_type, *header.dims
