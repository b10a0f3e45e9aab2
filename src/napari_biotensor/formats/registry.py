"""Detect the file format of a path, and open it with that format's reader.

Every reader module defines `read_dataset(path, check_paths) -> Dataset`.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from napari_biotensor.core.dtypes import PIXEL_KINDS
from napari_biotensor.core.grid import MAX_NDIM
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.error_translation import get_display_name, translate_read_errors
from napari_biotensor.formats.model import (
    NOT_SERVED,
    Dataset,
    PathCheck,
    Tensor,
    to_canonical_order,
)


@dataclass(frozen=True)
class FileFormat:
    """A supported file format and its reader module."""

    # The prefix of its source ids. Stored uploads and annotations depend on this value.
    name: str
    # The reader's module, relative to `formats.readers`.
    module: str
    suffixes: tuple[str, ...] = ()
    # The pip packages that the reader module requires, separated by spaces.
    packages: str = ""
    # Whether adding another file can make an unreadable dataset readable.
    spans_files: bool = False
    # Whether a native library parses its headers, so that a corrupt file can crash the process.
    is_native: bool = False
    # Suffixes that other files have too, and a pattern that is near the start or end of ours.
    ambiguous_suffixes: tuple[str, ...] = ()
    signature: bytes = b""


ZARR = FileFormat("zarr", "zarr.reader")
N5 = FileFormat("n5", "n5")
SERIES = FileFormat("series", "series", spans_files=True)
DICOM = FileFormat("dicom", "dicom.reader", (".dcm", ".dicom", ".ima"), "pydicom")
_TIFF_SUFFIXES = (
    ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".lsm", ".qptiff", ".qpi", ".stk",
    ".scn", ".bif", ".ptif", ".ptiff", ".zif", ".pcoraw", ".eer", ".flex", ".companion.ome",
)  # fmt: skip
_PILLOW_SUFFIXES = (".bmp", ".gif", ".webp", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".tga")
UNSUPPORTED_FORMAT_NAMES = {
    ".vsi": "Olympus cellSens", ".oir": "Olympus OIR", ".mrxs": "3DHISTECH MIRAX",
    ".vms": "Hamamatsu VMS", ".vmu": "Hamamatsu VMU", ".dcimg": "Hamamatsu DCIMG",
    ".isyntax": "Philips iSyntax", ".zvi": "Zeiss AxioVision", ".lei": "Leica LEI",
    ".xlef": "Leica XLEF", ".dm3": "Gatan DM3", ".dm4": "Gatan DM4", ".sld": "SlideBook",
    ".sldy": "SlideBook", ".ids": "Image Cytometry Standard", ".mvd2": "Volocity",
    ".obf": "Imspector", ".msr": "Imspector", ".sdt": "Becker & Hickl", ".ptu": "PicoQuant",
    ".mha": "MetaImage", ".mhd": "MetaImage", ".mnc": "MINC", ".fits": "FITS",
}  # fmt: skip
_MRC_SUFFIXES = (
    ".mrc",
    ".mrcs",
    ".map",
    ".ccp4",
    ".rec",
    ".st",
    ".ali",
    ".mrc.gz",
    ".map.gz",
    ".mrcs.gz",
    ".ccp4.gz",
)
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs")
_HDF5_PACKAGES = "h5py hdf5plugin"
FORMATS = (
    ZARR,
    N5,
    SERIES,
    FileFormat(
        "zip",
        "zarr.zipped",
        (".zarr.zip", ".ozx"),
        "zarr",
        ambiguous_suffixes=(".zip",),
        signature=rb"zarr\.json|\.z(array|group|attrs)",
    ),
    FileFormat(
        "tiff",
        "tiff.reader",
        _TIFF_SUFFIXES,
        spans_files=True,
        ambiguous_suffixes=(".gel", ".seq", ".avs"),
        signature=rb"\A(II[*+]\0|MM\0[*+])",
    ),
    FileFormat(
        "bdv",
        "bigdataviewer",
        (),
        _HDF5_PACKAGES,
        spans_files=True,
        is_native=True,
        ambiguous_suffixes=(".xml",),
        signature=rb"<SpimData\b",
    ),
    FileFormat("olympus", "olympus", (".oib", ".oif"), "oiffile", spans_files=True),
    FileFormat("deltavision", "deltavision", (".dv", ".r3d"), "mrc"),
    FileFormat("nrrd", "nrrd", (".nrrd", ".nhdr"), "pynrrd", spans_files=True),
    FileFormat("czi", "czi", (".czi",), "pylibCZIrw", is_native=True),
    FileFormat("nd2", "nd2", (".nd2",), "nd2"),
    FileFormat("lif", "lif", (".lif", ".lof"), "liffile"),
    FileFormat(
        "imaris", "hdf5.imaris", (".ims",), _HDF5_PACKAGES, spans_files=True, is_native=True
    ),
    FileFormat(
        "hdf5",
        "hdf5.reader",
        _HDF5_SUFFIXES,
        _HDF5_PACKAGES,
        spans_files=True,
        is_native=True,
        ambiguous_suffixes=(".emd", ".mat", ".nc"),
        signature=rb"\x89HDF\r\n",
    ),
    FileFormat(
        "nifti", "nifti", (".nii", ".nii.gz", ".hdr", ".hdr.gz"), "nibabel", spans_files=True
    ),
    FileFormat("mgh", "mgh", (".mgh", ".mgz"), "nibabel"),
    FileFormat("mrc", "mrc", _MRC_SUFFIXES, "mrcfile"),
    DICOM,
    FileFormat("npy", "npy", (".npy", ".npz")),
    FileFormat("picture", "png_jpeg", (".png", ".jpg", ".jpeg", ".jpe", ".jfif")),
    FileFormat("pillow", "pillow", _PILLOW_SUFFIXES),
    FileFormat("unsupported", "unsupported", tuple(UNSUPPORTED_FORMAT_NAMES)),
    FileFormat("onnx", "onnx.reader", (".onnx", ".pb"), "onnx", spans_files=True),
    FileFormat("tensorflow", "tensorflow.reader", (".index",), "google-crc32c", spans_files=True),
)
FORMATS_BY_NAME = {file_format.name: file_format for file_format in FORMATS}
# File names that have a supported suffix but never contain a tensor.
_EXCLUDED_SUFFIXES = (
    "saved_model.pb", "fingerprint.pb", "keras_metadata.pb", "ndtiff.index", ".js.map", ".css.map"
)  # fmt: skip
ZARR_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
# Early releases of bioformats2raw wrote the store and its OME-XML into a parent directory.
_LEGACY_BIOFORMATS2RAW_ENTRIES = ("data.zarr", "METADATA.ome.xml")
_DICOM_PREAMBLE_BYTES = 128
N5_METADATA_FILE = "attributes.json"
_SIGNATURE_SEARCH_BYTES = 4096
_AMBIGUOUS_FORMATS = {suffix: entry for entry in FORMATS for suffix in entry.ambiguous_suffixes}


def detect_format_by_name(name: str) -> FileFormat | None:
    """Return the format that matches the suffix of `name`, ignoring case."""
    name = name.lower()
    if name.endswith(_EXCLUDED_SUFFIXES):
        return None
    matches = (file_format for file_format in FORMATS if name.endswith(file_format.suffixes))
    return next(matches, None)


def has_no_format_suffix(name: str) -> bool:
    """Return whether `name` has no suffix or a numeric one, like DICOM files from a scanner."""
    suffix = os.path.splitext(name)[1][1:]
    return (not suffix or suffix.isdigit()) and name.upper() != "DICOMDIR"


def has_dicom_magic(path: str) -> bool:
    """Return whether the file at `path` is readable and has "DICM" after the DICOM preamble."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_DICOM_PREAMBLE_BYTES + 4)[_DICOM_PREAMBLE_BYTES:] == b"DICM"
    except OSError:
        return False


def needs_content_check(name: str) -> bool:
    """Return whether `name` has a suffix that only some files of a supported format have."""
    return os.path.splitext(name)[1].lower() in _AMBIGUOUS_FORMATS


def _has_signature(path: str, pattern: bytes) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(_SIGNATURE_SEARCH_BYTES)
            file.seek(max(len(start), os.path.getsize(path) - _SIGNATURE_SEARCH_BYTES))
            return re.search(pattern, start + file.read(_SIGNATURE_SEARCH_BYTES)) is not None
    except OSError:
        return False


def detect_file_format(path: str) -> FileFormat | None:
    """Return the format of a file by its suffix. Read the file only if that does not decide."""
    if has_no_format_suffix(os.path.basename(path)):
        return DICOM if has_dicom_magic(path) else None
    file_format = detect_format_by_name(path)
    if file_format is None and needs_content_check(path):
        candidate = _AMBIGUOUS_FORMATS[os.path.splitext(path)[1].lower()]
        return candidate if _has_signature(path, candidate.signature) else None
    return file_format


def detect_directory_format(directory: str, names: Collection[str]) -> FileFormat | None:
    """Return the format of `directory`, whose entries are `names`, if it is a dataset."""
    is_store = any(name in names for name in ZARR_METADATA_FILES)
    if is_store or all(name in names for name in _LEGACY_BIOFORMATS2RAW_ENTRIES):
        return ZARR
    # Other programs also write a file of this name.
    is_n5 = directory.lower().endswith(".n5") or (
        N5_METADATA_FILE in names
        and _has_signature(os.path.join(directory, N5_METADATA_FILE), rb'"(n5|blockSize)"\s*:')
    )
    return N5 if is_n5 else None


def detect_format(path: str) -> FileFormat | None:
    """Return the format of the file or directory at `path`, or None if it is unsupported."""
    if os.path.isdir(path):
        return detect_directory_format(path, os.listdir(path))
    return detect_file_format(path)


def open_dataset(
    file_format: FileFormat, path: str, check_paths: PathCheck | None = None
) -> Dataset:
    """Read the headers of a dataset.

    Parameters
    ----------
    file_format : FileFormat
        The format of the dataset, as returned by `detect_format`.
    path : str
        A file or directory, or the URL of a Zarr store.
    check_paths : PathCheck, optional
        Called before a file that the metadata references is opened. By default, such a file
        must be in the dataset's directory or one of its subdirectories.

    Returns
    -------
    Dataset
        Its tensors have unique fields, and their axes are in canonical order.

    Raises
    ------
    ReadError
        If the reader's library is not installed, the dataset is unreadable, or it has no
        supported tensor.
    """
    name = get_display_name(path)
    try:
        module = import_module(f"{__package__}.readers.{file_format.module}")
    except ModuleNotFoundError as error:
        raise ReadError(
            f"{name} requires a library that is not installed: "
            f"run 'pip install {file_format.packages or error.name}'.",
            "missing_extra",
        ) from error
    check_paths = check_paths or _DirectoryPathCheck(os.path.dirname(path))
    with translate_read_errors(path):
        if os.path.isfile(path) and not os.path.getsize(path):
            raise ReadError(f"{name} is empty.")
        dataset: Dataset = module.read_dataset(path, check_paths)
    supported = (to_canonical_order(tensor) for tensor in dataset.tensors if _is_supported(tensor))
    tensors = tuple(make_fields_unique(supported))
    if not tensors:
        skipped = list(dataset.metadata.get(NOT_SERVED, {}).items())
        detail = f" that can be served ({': '.join(skipped[0]).rstrip('.')})" if skipped else ""
        raise ReadError(f"{name} contains no numeric array{detail}.")
    return replace(dataset, tensors=tensors)


def preload_reader(file_format: FileFormat) -> None:
    """Import the reader of `file_format`, so that the first `open_dataset` call is not delayed."""
    with suppress(ModuleNotFoundError):
        import_module(f"{__package__}.readers.{file_format.module}")


def _is_supported(tensor: Tensor) -> bool:
    return tensor.dtype.kind in PIXEL_KINDS and len(tensor.shape) <= MAX_NDIM


def make_fields_unique(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Append a counter to duplicate fields: image names can repeat, but array ids must not."""
    counts: Counter[str] = Counter()
    for tensor in tensors:
        field = tensor.field
        while counts[field]:
            counts[tensor.field] += 1
            field = f"{tensor.field} ({counts[tensor.field]})"
        counts[field] += 1
        yield tensor if field == tensor.field else replace(tensor, field=field)


@dataclass(frozen=True)
class _DirectoryPathCheck:
    """A `PathCheck` that allows only paths that resolve to a location under `directory`."""

    directory: str

    def __call__(self, paths: Iterable[str]) -> None:
        directory = os.path.realpath(self.directory)
        for path in paths:
            if not Path(os.path.realpath(path)).is_relative_to(directory):
                name = os.path.basename(path)
                raise ReadError(f"{name} is outside the dataset's folder, so it is not read.")
