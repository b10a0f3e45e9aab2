"""Formats that are recognized by their suffix, so that their files are listed with a reason."""

import os

from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import Dataset, PathCheck
from napari_biotensor.formats.registry import UNSUPPORTED_FORMAT_NAMES


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Raise `ReadError` with the name of the format of `path`."""
    format_name = UNSUPPORTED_FORMAT_NAMES[os.path.splitext(path)[1].lower()]
    raise ReadError(
        f"{os.path.basename(path)} is in the {format_name} format, which is not supported: "
        "convert it to OME-Zarr or OME-TIFF."
    )
