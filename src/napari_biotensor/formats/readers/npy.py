"""Read NumPy .npy and .npz files. Only headers are parsed, so nothing is ever unpickled."""

from functools import partial
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy_format

from napari_biotensor.core import axes
from napari_biotensor.core.dtypes import PIXEL_KINDS
from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.formats.io import raw, zip_archive
from napari_biotensor.formats.io.frame_cache import make_cached_level
from napari_biotensor.formats.model import Dataset, PathCheck, StoredLevel, Tensor


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of each array in the file at `path`. A non-numeric one gives no tensor."""
    if not path.lower().endswith(".npz"):
        with open(path, "rb") as file:
            return Dataset(path, "npy", _read_array(path, file, None))
    tensors: list[Tensor] = []
    with ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as member:
                    tensors += _read_array(path, member, entry)
    return Dataset(path, "npz", tuple(tensors))


def _read_array(path: str, file: IO[bytes], entry: ZipInfo | None) -> tuple[Tensor, ...]:
    if npy_format.read_magic(file) == (1, 0):
        shape, is_fortran_order, dtype = npy_format.read_array_header_1_0(file)
    else:
        # Version 3 differs from 2 only in how it encodes the names of record fields.
        shape, is_fortran_order, dtype = npy_format.read_array_header_2_0(file)
    if dtype.kind not in PIXEL_KINDS:
        return ()
    if entry and entry.compress_type:
        decode = partial(_decompress_array, path, entry.filename)
        level = make_cached_level(path, entry.filename, shape, dtype, decode)
    else:
        start = zip_archive.find_data_offset(path, entry) if entry else 0
        level = _make_raw_level(path, start + file.tell(), dtype, shape, is_fortran_order)
    field = entry.filename.removesuffix(".npy") if entry else ""
    return (Tensor(field, axes.make_default_labels(len(shape)), dtype, (level,), (path,)),)


def _make_raw_level(
    path: str, offset: int, dtype: np.dtype[Any], shape: Shape, is_fortran_order: bool
) -> StoredLevel:
    strides = raw.get_c_strides(shape[::-1], dtype.itemsize)[::-1] if is_fortran_order else None
    return raw.make_level(path, offset, dtype, shape, strides)


def _decompress_array(path: str, name: str) -> Pixels:
    with ZipFile(path) as archive, archive.open(name) as member:
        return npy_format.read_array(member, allow_pickle=False)
