"""Read MRC and CCP4 maps, tomograms and image stacks, optionally gzip-compressed."""

import os
from typing import Any

import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE

from napari_biotensor.core.grid import Shape
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io.gzip import make_gzip_level, read_gzip_header
from napari_biotensor.formats.metadata import build_image_metadata, make_calibration
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, mark_changed, squeeze_axes
from napari_biotensor.formats.orientation import make_spatial_transform

_RGB_MODE = 16
_VALID_MODES = (0, 1, 2, 3, 4, 6, 12, _RGB_MODE, 101)
# IMOD's `imodStamp` field. It is followed by `imodFlags`, whose lowest bit means signed bytes.
_IMOD_MAGIC_OFFSET = 152
_IMOD_MAGIC = 1146047817
_STANDARD_ORIGIN_FLAG = 4
# Tilt series and particle stacks, whose sections are separate images and not z slices.
_STACK_SUFFIXES = (".mrcs", ".st", ".ali")


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the MRC file at `path`."""
    header_bytes = read_gzip_header(path, HEADER_DTYPE.itemsize)
    header, byte_order = _parse_header(header_bytes, path)
    labels, shape = _get_labels_and_shape(header, path)
    if header["mode"] == _RGB_MODE:
        labels, shape = (*labels, "s"), (*shape, 3)
    dtype = _get_dtype(int(header["mode"]), header_bytes, byte_order)
    level = make_gzip_level(path, HEADER_DTYPE.itemsize + int(header["nsymbt"]), dtype, shape)
    tensor = squeeze_axes(Tensor("", labels, dtype, (level,), (path,)))
    magic, flags = np.frombuffer(header_bytes, f"{byte_order}i4", 2, _IMOD_MAGIC_OFFSET)
    calibration = _parse_calibration(
        header, magic == _IMOD_MAGIC and not flags & _STANDARD_ORIGIN_FLAG
    )
    cell_transform = _build_cell_transform(header, calibration) if "z" in labels else None
    if cell_transform or any(axis.offset for axis in calibration.values()):
        tensor = mark_changed(tensor, has_new_origin=True)
    metadata = build_image_metadata(tensor.dim_labels, calibration, (), cell_transform)
    metadata["mrc"] = {
        "cell_angles": [parse_float(angle) for angle in header["cellb"].item()],
        "origin": [parse_float(length) for length in header["origin"].item()],
        "start": [int(header[f"n{axis}start"]) for axis in "xyz"],
        "space_group": int(header["ispg"]),
    }
    return Dataset(path, "mrc", (tensor,), metadata)


def _parse_header(header_bytes: bytes, path: str) -> tuple[Any, Any]:
    """Return the header and its byte order.

    Older programs omit the `machst` byte order field, so use the order that gives valid values.
    """
    if len(header_bytes) == HEADER_DTYPE.itemsize:
        for byte_order in "<>":
            header = np.frombuffer(header_bytes, HEADER_DTYPE.newbyteorder(byte_order))[0]
            sizes = [int(header[name]) for name in ("nx", "ny", "nz")]
            has_valid_sizes = all(0 < size < 2**24 for size in sizes) and header["nsymbt"] >= 0
            if has_valid_sizes and header["mode"] in _VALID_MODES and _get_axis_mapping(header):
                return header, byte_order
    raise ReadError(f"{os.path.basename(path)} has no valid MRC header.")


def _get_axis_mapping(header: Any) -> list[int]:
    """Return the axes (1=x, 2=y, 3=z) of the sections, rows and columns, or [] if invalid."""
    mapping = [int(header[name]) for name in ("maps", "mapr", "mapc")]
    if not any(mapping):
        return [3, 2, 1]
    # IMOD writes -2 for rows that are stored top to bottom.
    mapping = [abs(axis) for axis in mapping]
    return mapping if sorted(mapping) == [1, 2, 3] else []


def _get_labels_and_shape(header: Any, path: str) -> tuple[tuple[str, ...], Shape]:
    labels = tuple("xyz"[axis - 1] for axis in _get_axis_mapping(header))
    sections, rows, columns, depth = (int(header[name]) for name in ("nz", "ny", "nx", "mz"))
    if utils.spacegroup_is_volume_stack(header["ispg"]) and depth > 0 and sections % depth == 0:
        return ("volume", *labels), (sections // depth, depth, rows, columns)
    # Space group 0 means an image stack, but is not sufficient: many tomograms also use it.
    if header["ispg"] == 0 and (depth == 1 or path.lower().endswith(_STACK_SUFFIXES)):
        labels = ("section", "y", "x")
    return labels, (sections, rows, columns)


def _get_dtype(mode: int, header_bytes: bytes, byte_order: Any) -> np.dtype[Any]:
    magic, flags = np.frombuffer(header_bytes, f"{byte_order}i4", 2, _IMOD_MAGIC_OFFSET)
    if mode == _RGB_MODE or (mode == 0 and magic == _IMOD_MAGIC and not flags & 1):
        return np.dtype("u1")
    dtype: np.dtype[Any] = utils.dtype_from_mode(mode)
    return dtype.newbyteorder(byte_order)


def _parse_calibration(header: Any, is_origin_inverted: bool) -> dict[str, AxisCalibration]:
    steps = {
        axis: float(header["cella"][axis] / np.float32(count))
        for axis in "xyz"
        if (count := header[f"m{axis}"]) > 0
    }
    # Programs write a cell of 1 angstrom per voxel when the voxel size is unknown.
    is_unknown = steps.get("x") == steps.get("y") == 1 and steps.get("z", 1) in (0, 1)
    starts = _get_start_indices(header)
    # A map has either an origin in angstroms, or the grid index of its first voxel.
    origin = [parse_float(header["origin"][axis]) or 0.0 for axis in "xyz"]
    if any(origin):
        # IMOD stores the position of the world's origin, relative to the first voxel.
        origin = [-value for value in origin] if is_origin_inverted else origin
        starts = {
            axis: value / (steps.get(axis) or 1) for axis, value in zip("xyz", origin, strict=True)
        }
    unit = "" if is_unknown else "angstrom"
    return {axis: make_calibration(step, unit, starts[axis]) for axis, step in steps.items()}


def _get_start_indices(header: Any) -> dict[str, float]:
    """Return `nxstart` and the others, which belong to the columns, rows and sections, by axis."""
    axis_names = ("xyz"[axis - 1] for axis in _get_axis_mapping(header))
    return {
        axis: float(header[f"n{name}start"]) for axis, name in zip(axis_names, "zyx", strict=True)
    }


def _build_cell_transform(header: Any, calibration: dict[str, AxisCalibration]) -> Transform | None:
    """Return the transform of a crystallographic cell whose angles are not all 90°, or None."""
    angles = np.array(header["cellb"].item(), float)
    is_skewed = np.all((angles > 0) & (angles < 180)) and np.any(angles != 90)
    if not is_skewed or not all(calibration.get(axis, AxisCalibration()).unit for axis in "xyz"):
        return None
    cos_alpha, cos_beta, cos_gamma = np.cos(np.radians(angles))
    metric = [[1, cos_gamma, cos_beta], [cos_gamma, 1, cos_alpha], [cos_beta, cos_alpha, 1]]
    if np.linalg.det(metric) <= 0:
        return None
    # The first cell vector is along x, and the second in the xy plane.
    direction = np.linalg.cholesky(metric).T[::-1, ::-1]
    sizes, offsets = np.array([(calibration[a].scale, calibration[a].offset) for a in "zyx"]).T
    has_origin = any(header["origin"].item())
    return make_spatial_transform(
        direction * sizes, offsets if has_origin else direction @ offsets, "um"
    )
