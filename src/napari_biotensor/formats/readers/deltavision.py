"""Read DeltaVision files, a variant of MRC with time points and wavelengths."""

from mrc import DVFile

from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    make_calibration_from_positions,
    make_positioned_calibration,
)
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, rearrange_axes, squeeze_axes

_HEADER_BYTES = 1024
# A section's record in the extended header has 8 integers, and then at least this many floats.
_MIN_FLOAT_COUNT = 14


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the DeltaVision file at `path`."""
    with DVFile(path) as file:
        header, extended_header, sizes, dtype = file.hdr, file.ext_hdr, file.sizes, file.dtype
    labels, shape = tuple(code.lower() for code in sizes), tuple(sizes.values())
    level = raw.make_level(path, _HEADER_BYTES + header.ext_hdr_len, dtype, shape)
    tensor = Tensor("", labels, dtype, (level,), (path,))
    tensor = squeeze_axes(rearrange_axes(tensor, list(map(labels.index, "tczyx"))))
    calibration = {
        axis: make_positioned_calibration(
            getattr(header, f"d{axis}"), "um", getattr(header, f"{axis}0")
        )
        for axis in "zyx"
    }
    record_bytes = 4 * (header.n_ints + header.n_floats)
    has_records = header.n_ints == 8 and header.n_floats >= _MIN_FLOAT_COUNT
    if extended_header and has_records and header.ext_hdr_len >= record_bytes * header.n_sections:
        stride = raw.get_c_strides(shape[:-2], 1)[labels.index("t")]
        times = [extended_header.frame(t * stride).timeStampSeconds for t in range(sizes["T"])]
        calibration["t"] = make_calibration_from_positions(times, "s")
    wavelengths = (getattr(header, f"wave{index + 1}", 0) for index in range(sizes["C"]))
    channels = [Channel(f"{value} nm" if value > 0 else "") for value in wavelengths]
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
    return Dataset(path, "deltavision", (tensor,), metadata)
