"""Read FreeSurfer's MGH and MGZ volumes."""

from typing import Any

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader, header_dtype

from napari_biotensor.formats.io.gzip import make_gzip_level, read_gzip_header
from napari_biotensor.formats.metadata import build_image_metadata
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, squeeze_axes
from napari_biotensor.formats.orientation import RAS_TO_LPS, make_patient_transform


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the MGH file at `path`."""
    header_class: Any = MGHHeader
    header_bytes = read_gzip_header(path, header_dtype.itemsize)
    # nibabel substitutes a default orientation, so the flag is read before it does.
    has_orientation = np.frombuffer(header_bytes, header_dtype)["goodRASFlag"][0] > 0
    header = header_class(header_bytes)
    shape, dtype = tuple(map(int, header["dims"]))[::-1], header.get_data_dtype()
    level = make_gzip_level(path, DATA_OFFSET, dtype, shape)
    tensor = squeeze_axes(Tensor("", ("volume", "z", "y", "x"), dtype, (level,), (path,)))
    affine = RAS_TO_LPS @ header.get_affine()[:3]
    transform = make_patient_transform(affine[:, 2::-1], affine[:, 3], "mm")
    metadata = build_image_metadata(
        tensor.dim_labels, {}, (), transform if has_orientation else None
    )
    return Dataset(path, "mgh", (tensor,), metadata)
