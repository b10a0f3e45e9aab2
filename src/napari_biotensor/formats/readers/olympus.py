"""Read Olympus FluoView OIB and OIF files, which store each plane as a TIFF."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from oiffile import OifFile, SettingsFile
from tifffile import TiffFile

from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.io.handle_pool import acquire_handle
from napari_biotensor.formats.level_composition import (
    make_absent_error,
    make_frame_level,
    mark_absent_frames,
)
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    make_calibration,
    make_positioned_calibration,
)
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, squeeze_axes

# Such as "s_C001Z002T003.tif". Reference images and thumbnails have a further suffix.
_PLANE_NAME_PATTERN = re.compile(r"s_((?:[A-Z]\d+)+)\.tif", re.IGNORECASE)
_AXIS_LABELS = {"L": "wavelength", "T": "t", "C": "c", "Z": "z"}
# The index of each axis among the sections "Axis ... Parameters Common" varies.
_AXIS_SECTION_COUNT = 9

_PlaneNumbers = dict[str, int]


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the settings and the plane names of the OIB or OIF file at `path`."""
    members = (f"{path}.files",) if path.lower().endswith(".oif") else ()
    check_paths(members)
    with OifFile(path) as file:
        names = list(file.glob())
        files = [os.path.join(os.path.dirname(path), name) for name in names[1:] if members]
        check_paths(files)
        planes_by_axes: dict[tuple[str, ...], dict[str, _PlaneNumbers]] = defaultdict(dict)
        for name in names:
            if match := _PLANE_NAME_PATTERN.fullmatch(os.path.basename(name)):
                pairs = re.findall(r"([A-Z])(\d+)", match[1].upper())
                numbers = {code: int(digits) for code, digits in pairs}
                planes_by_axes[tuple(numbers)][name] = numbers
        tensors = [_build_tensor(path, file, planes) for planes in planes_by_axes.values()]
    if len(tensors) > 1:
        fields = map("".join, planes_by_axes)
        tensors = [replace(t, field=field) for t, field in zip(tensors, fields, strict=True)]
    if members:
        tensors = [replace(tensor, data_paths=members) for tensor in tensors]
    return Dataset(path, "olympus", tuple(tensors), members=(*members, *files))


def _build_tensor(path: str, file: OifFile, planes: dict[str, _PlaneNumbers]) -> Tensor:
    first_name, first_numbers = next(iter(planes.items()))
    codes = sorted(first_numbers, key=lambda code: "".join(_AXIS_LABELS).find(code))
    # Only channels can be skipped. Any other number that has no file is a missing plane.
    numbers = [sorted({plane[code] for plane in planes.values()}) for code in codes]
    numbers = [
        values if code == "C" else list(range(1, values[-1] + 1))
        for code, values in zip(codes, numbers, strict=True)
    ]
    names = {tuple(plane[code] for code in codes): name for name, plane in planes.items()}
    with file.open_file(first_name) as stream, TiffFile(stream) as tiff:
        frame_shape, dtype = tiff.pages.first.shape, np.dtype(tiff.pages.first.dtype)
        nbytes = tiff.pages.first.nbytes

    def find_name(index: Index) -> str | None:
        return names.get(tuple(values[i] for values, i in zip(numbers, index, strict=True)))

    def decode_plane(name: str) -> Pixels:
        with acquire_handle(OifFile, path) as handle:
            return handle.asarray(name, key=0)

    def read_frame(index: Index, box: Box) -> Pixels:
        if (name := find_name(index)) is None:
            raise make_absent_error(path)
        owner = path if file.is_oib else os.path.join(os.path.dirname(path), name)
        return decode_frame(owner, name, nbytes, lambda: decode_plane(name))[box]

    def list_files(box: Box) -> list[str]:
        spans = (range(span.start, span.stop) for span in box[: len(codes)])
        found_names = () if file.is_oib else filter(None, map(find_name, product(*spans)))
        return [os.path.join(os.path.dirname(path), name) for name in found_names]

    stack_shape = tuple(map(len, numbers))
    level = make_frame_level(stack_shape, frame_shape, dtype, read_frame)
    is_absent = [find_name(index) is None for index in np.ndindex(stack_shape)]
    level = replace(mark_absent_frames(level, is_absent, stack_shape), list_files=list_files)
    labels = (*(_AXIS_LABELS.get(code, f"axis_{code}") for code in codes), "y", "x")
    tensor = squeeze_axes(Tensor("", labels, dtype, (level,), (path,)))
    channel_numbers = numbers[codes.index("C")] if "C" in codes else []
    channels = [_parse_channel(file, number) for number in channel_numbers]
    calibration = _parse_calibration(file.mainfile)
    return replace(tensor, metadata=build_image_metadata(tensor.dim_labels, calibration, channels))


def _get_text(settings: Any, section: str, key: str) -> str:
    return as_text(get_nested(settings, section, key)).strip('"')


def _parse_calibration(settings: Any) -> dict[str, AxisCalibration]:
    section = "Reference Image Parameter"
    calibration = {
        label: make_calibration(
            _get_text(settings, section, f"{side}ConvertValue"),
            _get_text(settings, section, f"{side}Unit"),
        )
        for label, side in (("y", "Height"), ("x", "Width"))
    }
    for index in range(_AXIS_SECTION_COUNT):
        section = f"Axis {index} Parameters Common"
        code, unit = (_get_text(settings, section, key) for key in ("AxisCode", "PixUnit"))
        start, end, size = (
            parse_float(_get_text(settings, section, key)) or 0.0
            for key in ("StartPosition", "EndPosition", "MaxSize")
        )
        if code in ("Z", "T") and size > 1:
            step = (end - start) / (size - 1)
            calibration[code.lower()] = make_positioned_calibration(step, unit, start)
    return calibration


def _parse_channel(file: OifFile, number: int) -> Channel:
    section = f"Channel {number} Parameters"
    dye = _get_text(file.mainfile, section, "DyeName")
    channel = Channel(
        dye if dye not in ("", "(null)", "None") else _get_text(file.mainfile, section, "CH Name")
    )
    for name in file.glob(f"*s_LUT{number}.lut"):
        table = SettingsFile(file.open_file(name), name).get("ColorLUTData")
        if table is not None and len(table):  # Its entries are blue, green, red and padding.
            return replace(channel, color=tuple(table[-1, 2::-1].tolist()))
    return channel
