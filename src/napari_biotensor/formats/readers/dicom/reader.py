"""Read DICOM images. The single-frame files of one series in one directory form one source."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import ContentChangedError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.handle_pool import get_file_signature
from napari_biotensor.formats.level_composition import (
    make_absent_error,
    make_frame_level,
    mark_absent_frames,
)
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    find_uniform_step,
    make_calibration,
)
from napari_biotensor.formats.model import (
    Dataset,
    FormerLayout,
    PathCheck,
    Tensor,
    Version1View,
    squeeze_axes,
)
from napari_biotensor.formats.orientation import make_patient_transform
from napari_biotensor.formats.readers.dicom import series
from napari_biotensor.formats.readers.dicom.file import DicomFile, DicomFrame
from napari_biotensor.formats.readers.dicom.slide import build_slide_dataset
from napari_biotensor.formats.readers.rescaling import apply_rescale, get_rescaled_dtype

# Frames whose depths differ by no more than this belong to the same plane.
_DEPTH_TOLERANCE_MM = 1e-4
# Every read checks all header files, so a longer series has only one.
_MAX_HEADER_FILES = 32


class _Stack(NamedTuple):
    labels: tuple[str, ...]
    shape: Shape
    # In C order. None is a slice whose file is missing.
    frames: list[DicomFrame | None]
    # The position of each plane along the normal, in millimeters.
    depths: list[float]


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the headers of the DICOM file at `path` and of the other files in its stack."""
    files = series.find_stack_files(series.get_cached_file(path), check_paths)
    if files[0].slide:
        return build_slide_dataset(files)
    first = next((file for file in files if not file.is_truncated), None)
    if first is None:
        raise raw.make_truncation_error(path)
    files_by_path = {first.path: first} | {file.path: file for file in files}
    frames = [frame for file in files for frame in file.frames]
    stack = _insert_missing_slices(_arrange_frames(frames, first), files_by_path)
    tensor = _build_tensor(stack, files_by_path)
    spacing = frames[0].spacing
    if len(spacing) != 2 or not all(series.has_same_spacing(frames[0], other) for other in frames):
        spacing = ()
    calibration = {"t": make_calibration(first.frame_time, "ms")}
    if spacing:
        calibration |= {
            a: make_calibration(step, "mm") for a, step in zip("yx", spacing, strict=True)
        }
    else:
        calibration |= {"y": make_calibration(first.aspect_ratio, "")}
    calibration["z"] = make_calibration(find_uniform_step(stack.depths), "mm")
    middle = next(filter(None, [*stack.frames[len(stack.frames) // 2 :], frames[0]]))
    channel = Channel(window=files_by_path[middle.path].window, inverted=first.is_inverted)
    channels = [] if channel == Channel() else [channel]
    transform = _build_patient_transform(stack, spacing)
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels, transform)
    metadata["dicom"] = dict(first.metadata)
    if len(stack.depths) > 1:
        metadata["dicom"]["depths_mm"] = stack.depths
    former_layout = _find_former_layout(tensor, stack, files_by_path)
    tensor = replace(tensor, version_1=Version1View(False, former_layout))
    display_name = first.description if len(frames) > 1 else ""
    return Dataset(first.path, "dicom", (tensor,), metadata, tuple(files_by_path)[1:], display_name)


def _build_tensor(stack: _Stack, files_by_path: dict[str, DicomFile]) -> Tensor:
    paths = tuple(files_by_path)
    first = files_by_path[paths[0]]
    dtype = get_rescaled_dtype(first.dtype, {frame.rescale for frame in stack.frames if frame})
    is_long = len(paths) > _MAX_HEADER_FILES

    def get_frame(index: Index) -> DicomFrame | None:
        return stack.frames[np.ravel_multi_index(index, stack.shape)]

    def read_frame(index: Index, box: Box) -> Pixels:
        if (frame := get_frame(index)) is None:
            raise make_absent_error(first.path, "has no readable file")
        file = files_by_path[frame.path]
        if is_long and get_file_signature(file.path) != file.signature:
            raise ContentChangedError(f"{os.path.basename(file.path)} has changed: open it again.")
        if file.is_truncated:
            raise make_absent_error(file.path, "is truncated, or still being written")
        return apply_rescale(file.read_frame(frame.index)[box], frame.rescale, dtype)

    def list_files(box: Box) -> list[str]:
        indices = product(*(range(span.start, span.stop) for span in box[: len(stack.shape)]))
        return [frame.path for frame in map(get_frame, indices) if frame and is_long]

    level = make_frame_level(stack.shape, first.shape, dtype, read_frame)
    is_absent = [not frame or files_by_path[frame.path].is_truncated for frame in stack.frames]
    level = replace(mark_absent_frames(level, is_absent, stack.shape), list_files=list_files)
    tensor = Tensor(
        "",
        (*stack.labels, "y", "x", "s"),
        dtype,
        (level,),
        header_files=paths[:1] if is_long else paths,
        data_paths=paths[1:] if is_long else (),
        has_unsafe_codec=first.transfer_syntax.is_encapsulated,
        has_headers_in_data=is_long,
    )
    return squeeze_axes(tensor)


def _arrange_frames(frames: list[DicomFrame], first: DicomFile) -> _Stack:
    frames = sorted(frames, key=lambda frame: frame.sort_key)
    if frames[0].orientation and all(series.has_same_orientation(frames[0], f) for f in frames):
        depths = np.array([frame.position for frame in frames]) @ _get_normal(frames[0])
        sorted_depths = np.sort(depths)
        plane_depths = sorted_depths[np.diff(sorted_depths, prepend=-np.inf) > _DEPTH_TOLERANCE_MM]
        plane_indices = np.searchsorted(plane_depths, depths, "right") - 1
        planes: list[list[DicomFrame]] = [[] for _ in plane_depths]
        for frame, plane_index in zip(frames, plane_indices, strict=True):
            planes[plane_index].append(frame)
        if len(planes) > 1 and len({len(plane) for plane in planes}) == 1:
            ordered = [frame for volume in zip(*planes, strict=True) for frame in volume]
            shape = (len(planes[0]), len(planes))
            return _Stack(("volume", "z"), shape, [*ordered], plane_depths.tolist())
    return _Stack(("page" if first.frame_time is None else "t",), (len(frames),), [*frames], [])


def _insert_missing_slices(stack: _Stack, files_by_path: dict[str, DicomFile]) -> _Stack:
    """Leave a gap in a volume wherever the depths and the instance numbers both skip slices."""
    numbers = [files_by_path[frame.path].instance_number for frame in stack.frames if frame]
    if len(stack.depths) < 3 or stack.shape[0] > 1 or None in numbers:
        return stack
    indices = abs(np.array(numbers, float) - (numbers[0] or 0)).astype(int)
    count = int(indices[-1]) + 1
    # A series of which most numbers are unused has been thinned out on purpose.
    if not len(numbers) < count < 2 * len(numbers) or np.diff(indices).min() != 1:
        return stack
    depths = np.interp(np.arange(count), indices, stack.depths).tolist()
    if not find_uniform_step(depths):
        return stack
    frames_by_index = dict(zip(indices.tolist(), stack.frames, strict=True))
    return _Stack(stack.labels, (1, count), list(map(frames_by_index.get, range(count))), depths)


def _get_normal(frame: DicomFrame) -> Pixels:
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return np.asarray(normal / np.linalg.norm(normal))


def _build_patient_transform(stack: _Stack, spacing: Sequence[float]) -> Transform | None:
    """Return the transform of the planes, if they all have one orientation and pixel spacing."""
    frames = list(filter(None, stack.frames))
    first = frames[0]
    if not (first.orientation and spacing):
        return None
    if not all(series.has_same_orientation(first, frame) for frame in frames):
        return None
    plane_step = _get_normal(first)
    if depth_step := find_uniform_step(stack.depths):
        last = stack.frames[len(stack.depths) - 1]
        assert last
        plane_step = np.subtract(last.position, first.position) / (len(stack.depths) - 1)
    row, column = np.reshape(first.orientation, (2, 3))
    # The pixel spacing is exact, and the length of a direction is 1 apart from rounding.
    row_step, column_step = (
        vector / np.linalg.norm(vector) * step
        for vector, step in zip((column, row), spacing, strict=True)
    )
    steps = np.array([plane_step, row_step, column_step]).T
    transform = make_patient_transform(steps, first.position, "mm")
    if transform is None or depth_step:
        return transform
    return transform.select_axes(("y", "x"))


def _find_former_layout(
    tensor: Tensor, stack: _Stack, files_by_path: dict[str, DicomFile]
) -> FormerLayout | None:
    """Version 1 left out damaged slices, and those with another rounded geometry."""

    def get_geometry(frame: DicomFrame) -> tuple[object, ...]:
        return (*(round(cosine, 3) for cosine in frame.orientation), *frame.spacing)

    first = next(iter(files_by_path.values()))
    geometry = get_geometry(first.frames[0])
    frames = [
        frame
        for frame in stack.frames
        if frame and not files_by_path[frame.path].is_truncated and get_geometry(frame) == geometry
    ]
    if len(frames) == len(stack.frames) or len(files_by_path) == 1:
        return None
    former = _arrange_frames(frames, first)
    flat_index_by_frame = {frame: index for index, frame in enumerate(stack.frames)}
    flat_indices = np.array([flat_index_by_frame[frame] for frame in former.frames])
    former_shape = tuple(size for size in former.shape if size > 1)
    former_labels = tuple(
        n for n, size in zip(former.labels, former.shape, strict=True) if size > 1
    )
    stack_shape = tuple(size for size in stack.shape if size > 1)

    def map_indices(indices: Pixels) -> Pixels:
        ndim = len(former_shape)
        planes = flat_indices.reshape(former_shape)[tuple(indices[:ndim])] + 0 * indices[0]
        return np.vstack([*np.unravel_index(planes, stack_shape), indices[ndim:]])

    ndim = len(stack_shape)
    labels = former_labels + tensor.dim_labels[ndim:]
    return FormerLayout(labels, former_shape + tensor.shape[ndim:], map_indices)
