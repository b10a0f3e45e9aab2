"""Read NIfTI-1, NIfTI-2 and Analyze 7.5 volumes, as one file or a .hdr/.img pair."""

import os
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.spm2analyze import Spm2AnalyzeHeader

from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io.gzip import make_gzip_level, read_gzip_header
from napari_biotensor.formats.level_composition import convert_level
from napari_biotensor.formats.metadata import build_image_metadata, make_calibration, make_window
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, mark_changed, squeeze_axes
from napari_biotensor.formats.orientation import RAS_TO_LPS, make_patient_transform
from napari_biotensor.formats.readers.rescaling import (
    LinearRescale,
    apply_rescale,
    get_rescaled_dtype,
)

_AXIS_LABELS = ("x", "y", "z", "t", "component", "dim6", "dim7")
# Keyed by the codes in `xyzt_units`. The other codes are hertz, ppm and radians per second.
_SPACE_UNITS = {1: "m", 2: "mm", 3: "um"}
_TIME_UNITS = {8: "s", 16: "ms", 24: "us"}
# In a single file, the 4 bytes after the header indicate whether extensions follow.
_EXTENSION_FLAG_BYTES = 4
_ANALYZE_BYTES = 348


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the NIfTI header at `path`. The tensor's values are rescaled."""
    header = _read_header(path)
    offset = int(header["vox_offset"])
    is_analyze = isinstance(header, Spm2AnalyzeHeader)
    if not is_analyze and header["magic"].item() == header.single_magic:
        data_path = path
        offset = max(offset, header.sizeof_hdr + _EXTENSION_FLAG_BYTES)
    else:
        data_path = _find_data_file(path)
        check_paths([data_path])
    # NIfTI arrays are in Fortran order.
    shape = tuple(map(int, header.get_data_shape()))[::-1]
    labels = _AXIS_LABELS[: len(shape)][::-1]
    stored_dtype = header.get_data_dtype()
    rescale = LinearRescale()
    if stored_dtype.names:  # RGB or RGBA, which is never rescaled.
        shape = (*shape, len(stored_dtype.names))
        labels = (*labels, "s")
        stored_dtype = np.dtype("u1")
    elif is_analyze:
        slope, intercept = header.get_slope_inter()
        rescale = LinearRescale(slope or 1.0, intercept or 0.0)
    elif slope := parse_float(header["scl_slope"]):
        rescale = LinearRescale(slope, parse_float(header["scl_inter"]) or 0.0)
    dtype = get_rescaled_dtype(stored_dtype, [rescale])
    level = convert_level(
        make_gzip_level(data_path, offset, stored_dtype, shape),
        lambda pixels: apply_rescale(pixels, rescale, dtype),
    )
    paths = tuple(dict.fromkeys([path, data_path]))
    tensor = squeeze_axes(Tensor("", labels, dtype, (level,), paths))
    if is_analyze:  # It has no reliable orientation, and its sizes are defined to be in mm.
        metadata = build_image_metadata(tensor.dim_labels, _parse_calibration(header, "mm", "ms"))
        metadata["nifti"] = rescale._asdict()
        return Dataset(path, "analyze", (tensor,), metadata, paths[1:])
    unit_code = int(header["xyzt_units"])
    space_unit = _SPACE_UNITS.get(unit_code & 0x07, "")
    calibration = _parse_calibration(header, space_unit, _TIME_UNITS.get(unit_code & 0x38, ""))
    window = make_window(header["cal_min"], header["cal_max"])
    channels = [Channel(window=window)] if window else []
    patient_transform = _build_patient_transform(header, space_unit)
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels, patient_transform)
    metadata["nifti"] = _build_format_metadata(header, rescale)
    tensor = mark_changed(tensor, has_new_origin=True)
    return Dataset(path, "nifti", (tensor,), metadata, paths[1:])


def _read_header(path: str) -> Any:
    """Read the header unmodified, unlike `nibabel.load`, which changes a voxel size of 0 to 1."""
    header_bytes = read_gzip_header(path, Nifti2Header.sizeof_hdr)
    header_classes: tuple[Any, ...] = (Nifti1Header, Nifti2Header)
    for header_class in header_classes:
        if len(header_bytes) >= header_class.sizeof_hdr:
            header = header_class(header_bytes[: header_class.sizeof_hdr], check=False)
            if header["magic"].item() in (header_class.single_magic, header_class.pair_magic):
                return header
    if not path.lower().endswith((".nii", ".nii.gz")) and len(header_bytes) >= _ANALYZE_BYTES:
        header = Spm2AnalyzeHeader(header_bytes[:_ANALYZE_BYTES], check=False)  # type: ignore[no-untyped-call]
        if header["sizeof_hdr"] == _ANALYZE_BYTES:
            return header
    raise ReadError(f"{os.path.basename(path)} has no valid NIfTI or Analyze header.")


def _find_data_file(header_path: str) -> str:
    stem = os.path.splitext(header_path.removesuffix(".gz"))[0]
    for suffix in (".img", ".IMG", ".img.gz"):
        if os.path.lexists(stem + suffix):
            return stem + suffix
    raise ReadError(f"The data file {os.path.basename(stem)}.img is missing.")


def _build_patient_transform(header: Any, unit: str) -> Transform | None:
    """Return the transform of the sform, or else of the qform. Without both, none is stated."""
    try:
        affine = header.get_sform() if header["sform_code"] > 0 else None
        if affine is None and header["qform_code"] > 0:
            header = header.copy()
            header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
            affine = header.get_qform()
    except (HeaderDataError, ValueError):  # The quaternion or a voxel size is invalid.
        return None
    if affine is None:
        return None
    steps, sizes = affine[:3, :3], abs(header["pixdim"][1:4])
    # Programs that set only the voxel size leave an sform of unit vectors.
    if np.allclose(np.linalg.norm(steps, axis=0), 1) and (sizes > 0).all():
        steps = steps * sizes
    return make_patient_transform(RAS_TO_LPS @ steps[:, ::-1], RAS_TO_LPS @ affine[:3, 3], unit)


def _parse_calibration(header: Any, space_unit: str, time_unit: str) -> dict[str, AxisCalibration]:
    return {
        label: make_calibration(step, time_unit if label == "t" else space_unit)
        for label, step in zip("xyzt", header["pixdim"][1:5], strict=True)
    }


def _build_format_metadata(header: Any, rescale: LinearRescale) -> Metadata:
    metadata: Metadata = {"slope": rescale.slope, "intercept": rescale.intercept}
    metadata["pixdim"] = [parse_float(step) for step in header["pixdim"]]
    if header["sform_code"] > 0:
        metadata["sform"] = [[parse_float(value) for value in row] for row in header.get_sform()]
    if header["qform_code"] > 0:
        names = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")
        metadata["qform"] = {name: parse_float(header[name]) for name in names}
    return metadata
