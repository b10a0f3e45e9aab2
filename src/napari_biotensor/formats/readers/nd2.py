"""Read Nikon ND2 files as one tensor per stage position."""

import math
import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from nd2 import ND2File

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.io.handle_pool import acquire_handle
from napari_biotensor.formats.level_composition import (
    make_absent_error,
    make_frame_level,
    mark_absent_frames,
)
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    center_calibration,
    make_calibration,
    make_color,
)
from napari_biotensor.formats.model import (
    Dataset,
    PathCheck,
    StoredLevel,
    Tensor,
    mark_changed,
    select_index,
    squeeze_axes,
)

_LOOP_LABELS = {"T": "t", "Z": "z", "P": "position"}
_FRAME_AXES = ("C", "Y", "X", "S")


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the attributes and the experiment loops of the ND2 file at `path`."""
    with ND2File(path) as file:
        if file.attributes.compressionType == "lossy":
            name = os.path.basename(path)
            raise ReadError(f"{name} uses lossy compression, which is not supported.")
        loop_sizes = _get_loop_sizes(file)
        level = _make_level(path, file, tuple(loop_sizes.values()))
        labels = (*loop_sizes, "c", "y", "x", "s")
        file_tensor = Tensor("", labels, file.dtype, (level,), (path,))
        calibrations = _position_calibration(file, _parse_calibration(file), loop_sizes)
        channels = _parse_channels(file)
        file_metadata = _build_format_metadata(file)
        position_loop = _get_loop_parameters(file, "XYPosLoop")
    tensors = []
    for index, calibration in enumerate(calibrations):
        tensor, format_metadata = file_tensor, file_metadata
        if "position" in loop_sizes:
            point = position_loop.points[index]
            field = f"position {index} ({point.name})" if point.name else f"position {index}"
            tensor = replace(select_index(tensor, labels.index("position"), index), field=field)
            stage_position = point.stagePositionUm._asdict()
            format_metadata = {**file_metadata, "stage_position_um": stage_position}
        tensor = squeeze_axes(tensor)
        if any(axis.offset or axis.scale < 0 for axis in calibration.values()):
            tensor = mark_changed(tensor, has_new_origin=True)
        metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
        tensors.append(replace(tensor, metadata={**metadata, "nd2": format_metadata}))
    return Dataset(path, "nd2", tuple(tensors), {"nd2": file_metadata})


def _get_loop_sizes(file: ND2File) -> dict[str, int]:
    """Return the size of each loop by axis label, outermost first.

    If the acquisition was aborted, the outermost loop counts only the iterations that started.
    """
    sizes = {
        _LOOP_LABELS.get(code, "loop"): size
        for code, size in file.sizes.items()
        if code not in _FRAME_AXES
    }
    if sizes and not file.is_legacy:
        outer_label, *inner_labels = sizes
        frames_per_iteration = math.prod(sizes[label] for label in inner_labels)
        started_count = -(-file.attributes.sequenceCount // frames_per_iteration)
        sizes[outer_label] = min(sizes[outer_label], started_count)
    return sizes


def _make_level(path: str, file: ND2File, stack_shape: Shape) -> StoredLevel:
    attributes = file.attributes
    sample_count = file.components_per_channel
    dtype = file.dtype
    plane_shape = (attributes.heightPx, attributes.widthPx or 1)
    frame_shape = (attributes.channelCount or 1, *plane_shape, sample_count)
    is_legacy = file.is_legacy
    is_memory_mapped = not is_legacy and attributes.compressionType != "lossless"

    def copy_frame_box(frame_index: int, box: Box) -> Pixels:
        with acquire_handle(ND2File, path) as handle:
            pixels = handle.read_frame(frame_index)
            # Stored frames are views of read-only memory. nd2 allocates zeros for a missing one.
            if pixels.flags.writeable and not is_legacy:
                raise make_absent_error(path, "was never written")
            pixels = pixels.reshape(frame_shape)
            if sample_count == 3:  # NIS-Elements stores color samples in BGR order.
                pixels = pixels[..., ::-1]
            return pixels[box].copy()

    def read_frame(index: Index, box: Box) -> Pixels:
        frame_index = int(np.ravel_multi_index(index, stack_shape)) if stack_shape else 0
        if is_memory_mapped:
            return copy_frame_box(frame_index, box)
        nbytes = math.prod(frame_shape) * dtype.itemsize
        full_box = grid.make_full_box(frame_shape)
        frame = decode_frame(
            path, frame_index, nbytes, lambda: copy_frame_box(frame_index, full_box)
        )
        return frame[box]

    block_shape: Shape = frame_shape
    if is_memory_mapped:
        strides = raw.get_c_strides(plane_shape, dtype.itemsize)
        block_shape = (1, *raw.get_block_shape(plane_shape, strides), sample_count)
    level = make_frame_level(stack_shape, frame_shape, dtype, read_frame, block_shape)
    if is_legacy:
        return level
    is_absent = np.arange(math.prod(stack_shape)) >= attributes.sequenceCount
    return mark_absent_frames(level, is_absent, stack_shape)


def _get_loop_parameters(file: ND2File, loop_type: str) -> Any:
    return next((loop.parameters for loop in file.experiment if loop.type == loop_type), None)


def _parse_calibration(file: ND2File) -> dict[str, AxisCalibration]:
    calibration = {}
    if channels := file.metadata.channels:
        volume = channels[0].volume
        for axis, label in enumerate("xy"):
            # nd2 returns 1.0 for an uncalibrated axis, and the y axis of a line scan is time.
            if volume.axesCalibrated[axis] and volume.axesInterpretation[axis] == "distance":
                calibration[label] = make_calibration(volume.axesCalibration[axis], "um")
    if z_loop := _get_loop_parameters(file, "ZStackLoop"):
        calibration["z"] = make_calibration(z_loop.stepUm, "um")
    periods = []
    if multiphase_loop := _get_loop_parameters(file, "NETimeLoop"):
        periods = multiphase_loop.periods
    elif time_loop := _get_loop_parameters(file, "TimeLoop"):
        periods = [time_loop]
    # Prefer the measured interval, since acquisition can be slower than requested.
    intervals = [period.periodDiff.avg or period.periodMs for period in periods]
    if len(intervals) == 1:
        calibration["t"] = make_calibration(intervals[0], "ms")
    return calibration


def _position_calibration(
    file: ND2File, calibration: dict[str, AxisCalibration], loop_sizes: dict[str, int]
) -> list[dict[str, AxisCalibration]]:
    """Return `calibration` at each stage position, which is the center of the field of view."""
    position_count = loop_sizes.get("position", 1)
    if file.is_legacy or not file.metadata.channels:
        return [calibration] * position_count
    camera = np.reshape(file.metadata.channels[0].volume.cameraTransformationMatrix, (2, 2))
    # The world has the axes of the image. A camera matrix refers to a y axis that points up,
    # and is the identity if the camera has not been aligned with the stage.
    to_world = np.eye(2) if np.array_equal(camera, np.eye(2)) else np.diag([1, -1]) @ camera
    position_loop = _get_loop_parameters(file, "XYPosLoop") if "position" in loop_sizes else None
    z_loop = _get_loop_parameters(file, "ZStackLoop")
    # Not `frame_metadata`, which fails without the frame times that an aborted file lacks.
    chunk_name = "ImageMetadataSeqLV|0" if file.version >= (3, 0) else "ImageMetadataSeq|0"
    chunks = file.unstructured_metadata(include={chunk_name})
    picture: Metadata = next(iter(chunks.values()), {})
    picture = picture.get("SLxPictureMetadata", picture)
    stage_position = [parse_float(picture.get(f"{axis}Pos")) or 0.0 for axis in "XYZ"]
    results = []
    for index in range(position_count):
        center = position_loop.points[index].stagePositionUm if position_loop else stage_position
        home_z = center[2] if position_loop and position_loop.isSettingZ else stage_position[2]
        result = dict(calibration)
        sizes = file.attributes.widthPx or 1, file.attributes.heightPx
        for label, size, position in zip("xy", sizes, to_world @ center[:2], strict=True):
            # The position is 0 if the microscope has no motorized stage.
            if label in result and (position_loop or any(center[:2])):
                result[label] = center_calibration(result[label], size, position)
        if z_loop and (depth := result.get("z")) and depth.scale:
            step = depth.scale if z_loop.bottomToTop else -depth.scale
            result["z"] = replace(depth, scale=step, offset=home_z - z_loop.homeIndex * step)
        results.append(result)
    return results


def _parse_channels(file: ND2File) -> list[Channel]:
    channels = [entry.channel for entry in file.metadata.channels or []]
    return [
        Channel(channel.name, None if file.is_rgb else make_color(channel.color))
        for channel in channels
    ]


def _build_format_metadata(file: ND2File) -> Metadata:
    channels = file.metadata.channels
    return {"microscope": asdict(channels[0].microscope)} if channels else {}
