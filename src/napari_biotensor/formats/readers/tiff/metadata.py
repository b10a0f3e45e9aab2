"""Give a tensor the calibration, channels and values of a TIFF series that has no OME-XML."""

from dataclasses import replace

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.formats.level_composition import convert_tensor
from napari_biotensor.formats.metadata import build_image_metadata
from napari_biotensor.formats.model import Tensor, mark_changed
from napari_biotensor.formats.readers.tiff import imagej
from napari_biotensor.formats.readers.tiff.colors import apply_page_display
from napari_biotensor.formats.readers.tiff.resolution import parse_tag_calibration
from napari_biotensor.formats.readers.tiff.vendors import parse_vendor_metadata


def apply_tiff_metadata(
    tensor: Tensor, tiff: TiffFile, series: TiffPageSeries, field: str
) -> Tensor:
    """Return `tensor` with OME-Zarr attributes, and ImageJ's scalar entries under "imagej"."""
    page = series.keyframe
    entries: Metadata = (tiff.imagej_metadata if tiff.is_imagej else None) or {}
    if entries:
        calibration = imagej.parse_imagej_calibration(entries, page)
        channels = imagej.parse_imagej_channels(entries, page)
        if "Z" in tensor.dim_labels and "spacing" not in entries:
            tensor = mark_changed(tensor)
    else:
        calibration = parse_tag_calibration(page)
        channels = [] if "S" in tensor.dim_labels else [apply_page_display(Channel(), page)]
    # ImageJ keeps a vendor's description when it saves a file that it has resized.
    has_vendor_metadata = not entries or series.kind in ("mmstack", "ndtiff")
    if has_vendor_metadata and (vendor := parse_vendor_metadata(tiff, series)):
        if vendor.calibration != calibration and series.kind not in ("lsm", "svs", "mmstack"):
            tensor = mark_changed(tensor)
        calibration, channels = vendor.calibration, list(vendor.channels) or channels
    if channels == [Channel()]:
        channels = []
    elif len(channels) == 1 and channels[0].inverted and "C" in tensor.dim_labels:
        channels *= tensor.shape[tensor.dim_labels.index("C")]
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
    if entries:
        metadata["imagej"] = {
            key: value for key, value in entries.items() if isinstance(value, str | int | float)
        }
    return _calibrate_values(replace(tensor, field=field, metadata=metadata), series, entries)


def _calibrate_values(tensor: Tensor, series: TiffPageSeries, imagej_entries: Metadata) -> Tensor:
    """Apply ImageJ's calibration function, or the square-root encoding of a gel scanner."""
    if series.transform and series.dtype != tensor.dtype:
        return mark_changed(convert_tensor(tensor, series.dtype, series.transform))
    table = imagej.build_value_table(imagej_entries, series.keyframe)
    if table is None:
        return tensor
    min_value = np.iinfo(tensor.dtype).min
    return mark_changed(
        convert_tensor(tensor, table.dtype, lambda pixels: table[pixels.astype(int) - min_value])
    )
