"""Read NRRD files, with attached or detached data."""

import math
import os
from dataclasses import replace
from typing import Any

import nrrd
import numpy as np
from nrrd.reader import _determine_datatype

from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import make_cached_level
from napari_biotensor.formats.io.gzip import make_gzip_level
from napari_biotensor.formats.io.handle_pool import get_file_signature
from napari_biotensor.formats.metadata import build_image_metadata, make_positioned_calibration
from napari_biotensor.formats.model import Dataset, PathCheck, StoredLevel, Tensor, squeeze_axes
from napari_biotensor.formats.orientation import make_patient_transform, make_spatial_transform

# The signs that convert each anatomical space to left, posterior and superior.
_PATIENT_SIGNS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (-1, -1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (1, -1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (1, 1, 1)),
}
_LABELS_BY_KIND = {"time": "t", "rgb-color": "s", "rgba-color": "s", "3-color": "s", "4-color": "s"}
_SPATIAL_KINDS = ("domain", "space", "???", "none", "")


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the NRRD file at `path`."""
    with open(path, "rb") as file:
        # Field names are valid with or without their spaces.
        header = {key.replace(" ", ""): value for key, value in nrrd.read_header(file).items()}
        header_bytes = file.tell()
    data_path = path
    if name := header.get("datafile"):
        if name.startswith("LIST") or "%" in name:
            raise ReadError(
                f"{os.path.basename(path)} has several data files, which is not supported."
            )
        data_path, header_bytes = os.path.join(os.path.dirname(path), name), 0
        check_paths([data_path])
    # The first axis varies fastest.
    shape, dtype = tuple(map(int, header["sizes"]))[::-1], _determine_datatype(header)
    labels = _get_labels(header)
    level = _make_level(path, data_path, header, header_bytes, dtype, shape)
    paths = tuple(dict.fromkeys([path, data_path]))
    tensor = squeeze_axes(Tensor("", tuple(labels[::-1]), dtype, (level,), paths))
    calibration = {label: _parse_axis(header, axis) for axis, label in enumerate(labels)}
    metadata = build_image_metadata(
        tensor.dim_labels, calibration, (), _build_transform(header, labels)
    )
    return Dataset(path, "nrrd", (replace(tensor, metadata=metadata),), members=paths[1:])


def _make_level(
    path: str, data_path: str, header: Any, start: int, dtype: np.dtype[Any], shape: Shape
) -> StoredLevel:
    encoding, skipped_bytes = header["encoding"], header.get("byteskip", 0)
    with open(data_path, "rb") as file:
        file.seek(start)
        for _ in zip(range(header.get("lineskip", 0)), file, strict=False):
            pass
        start = file.tell()
    if encoding == "raw" and skipped_bytes == -1:  # The data ends the file.
        raw.check_file_size(data_path, start + math.prod(shape) * dtype.itemsize)
        start, skipped_bytes = os.path.getsize(data_path) - math.prod(shape) * dtype.itemsize, 0
    if encoding == "raw":
        return raw.make_level(data_path, start + skipped_bytes, dtype, shape)
    if encoding in ("gzip", "gz") and skipped_bytes >= 0:
        return make_gzip_level(data_path, skipped_bytes, dtype, shape, start)

    def decode_array() -> Pixels:
        return np.asarray(nrrd.read(path, index_order="C")[0])

    return make_cached_level(data_path, get_file_signature(path), shape, dtype, decode_array)


def _get_labels(header: Any) -> list[str]:
    """Return a label for each axis, fastest first. The first three in space are x, y and z."""
    labels: list[str] = []
    for axis, size in enumerate(header["sizes"]):
        kind = as_text(get_nested(header, "kinds", axis)).lower()
        is_spatial = kind in _SPATIAL_KINDS
        if "spacedirections" in header and kind != "time":
            is_spatial = _get_direction(header, axis) is not None
        label = _LABELS_BY_KIND.get(kind, "c")
        if is_spatial:
            label = next((name for name in "xyz" if name not in labels), f"dim{axis}")
        elif label == "s" and size not in (3, 4):
            label = "c"
        labels.append(f"dim{axis}" if label in labels else label)
    return labels


def _get_direction(header: Any, axis: int) -> Pixels | None:
    vector = get_nested(header, "spacedirections", axis)
    return None if vector is None or np.isnan(vector).any() else np.asarray(vector)


def _parse_axis(header: Any, axis: int) -> AxisCalibration:
    step = parse_float(get_nested(header, "spacings", axis))
    start = parse_float(get_nested(header, "axismins", axis))
    end = parse_float(get_nested(header, "axismaxs", axis))
    # "centers" is another name of the field, whose value pynrrd does not split.
    centerings = header.get("centerings") or header.get("centers", "").split()
    is_cell_centered = get_nested(centerings, axis) != "node"
    if step is None and start is not None and end is not None:
        step = (end - start) / max(1, header["sizes"][axis] - (not is_cell_centered))
    position = None if start is None else start + (step or 0) / 2 * is_cell_centered
    return make_positioned_calibration(step, as_text(get_nested(header, "units", axis)), position)


def _build_transform(header: Any, labels: list[str]) -> Transform | None:
    vectors = [_get_direction(header, labels.index(name)) for name in "xyz" if name in labels]
    columns = [np.pad(vector, (0, 3))[:3] for vector in vectors if vector is not None]
    if len(columns) < 2:
        return None
    if len(columns) == 2:
        columns.append(np.cross(columns[0], columns[1]))
    steps = np.array(columns[::-1]).T
    origin = np.nan_to_num(np.pad(header.get("spaceorigin", np.zeros(3)), (0, 3))[:3])
    unit = as_text(get_nested(header, "spaceunits", 0))
    if signs := _PATIENT_SIGNS.get(header.get("space", "").lower().removesuffix("-time")):
        return make_patient_transform(np.diag(signs) @ steps, origin * signs, unit)
    return make_spatial_transform(steps[::-1], origin[::-1], unit)
