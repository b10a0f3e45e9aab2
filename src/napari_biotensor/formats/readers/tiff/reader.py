"""Read TIFF and the formats that are based on it, as one tensor per image."""

import logging
import math
import os
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

from tifffile import COMPRESSION, TiffFile, TiffPageSeries, read_ndtiff_index

from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError
from napari_biotensor.formats import ome_annotation
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.model import (
    Dataset,
    PathCheck,
    Tensor,
    mark_changed,
    mark_reshaped,
    select_index,
    squeeze_axes,
)
from napari_biotensor.formats.orientation import EXIF_ORIENTATION_TAG, orient_tensor
from napari_biotensor.formats.readers import ome_xml
from napari_biotensor.formats.readers.ome_rois import add_ome_rois
from napari_biotensor.formats.readers.tiff import colors, ome
from napari_biotensor.formats.readers.tiff.metadata import apply_tiff_metadata
from napari_biotensor.formats.readers.tiff.pages import TiffPageReader
from napari_biotensor.formats.readers.tiff.series import list_image_series
from napari_biotensor.formats.readers.tiff.stage_positions import add_tile_grids
from napari_biotensor.formats.readers.tiff.vendors import NDTIFF_INDEX_NAME

# tifffile logs problems and continues. This module checks for the serious ones and raises.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

# The key in `Dataset.metadata` that says why the OME-XML is not used.
_IGNORED_XML_KEY = "ome_xml_ignored"
# Keyed by tifffile's axis codes.
_AXIS_LABELS = {
    "I": "page", "Q": "page", "R": "position", "P": "phase", "M": "tile", "A": "angle",
    "E": "wavelength", "H": "lifetime", "L": "exposure", "V": "event",
}  # fmt: skip
# Browsers have hardened the deflate, zstd and JPEG decoders, and the other two are simple.
_SAFE_COMPRESSIONS = (
    COMPRESSION.NONE, COMPRESSION.PACKBITS, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE, COMPRESSION.ZSTD, COMPRESSION.JPEG,
)  # fmt: skip


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the headers of the TIFF file or the .companion.ome file at `path`."""
    if path.lower().endswith(".companion.ome"):
        return _read_from_ome_xml_file(path, check_paths)
    with TiffFile(path) as tiff:
        description = tiff.pages.first.description if tiff.pages else ""
        if tiff.is_ndtiff:
            _check_ndtiff_paths(path, check_paths)
        xml = ome_xml.repair_syntax(description)
        if xml is None and not tiff.is_ome:
            return _build_dataset(path, tiff, {})
        document = _parse_ome_xml(path, xml, check_paths) if xml else {}
        if metadata_name := get_nested(document, "binary_only", "metadata_file"):
            return _read_from_metadata_file(path, str(metadata_name), check_paths)
        if xml and tiff.is_ome and _matches_ome_xml(tiff, document):
            return _apply_annotation(_build_dataset(path, tiff, document), xml)
        is_recognized, first_page = tiff.is_ome, tiff.pages.first
    if xml and not tiff.is_imagej:
        xml = ome.repair_layout(xml, first_page)
        document = ome_xml.parse_document(xml)
        with TiffFile(path, omexml=xml) as tiff:
            if _matches_ome_xml(tiff, document):
                return _build_dataset(path, tiff, document, had_pages=not is_recognized)
    with TiffFile(path, is_ome=False) as tiff:
        dataset = _build_dataset(path, tiff, {})
    reason = "It does not match the file's pages." if xml else "It is not well-formed."
    return replace(dataset, metadata=dataset.metadata | {_IGNORED_XML_KEY: reason})


def _matches_ome_xml(tiff: TiffFile, document: Metadata) -> bool:
    try:
        kind = tiff.series[0].kind if tiff.series else ""
    except (KeyError, ValueError):  # An attribute is missing, or tifffile does not support it.
        return False
    return kind in ("ome", "mmstack") or not document.get("images")


def _apply_annotation(dataset: Dataset, xml: str) -> Dataset:
    text = ome.find_annotation(xml)
    if text is None or len(dataset.tensors) != 1:
        return dataset
    (tensor,), image = dataset.tensors, dataset.metadata["images"][0]
    return replace(dataset, tensors=(ome_annotation.apply_annotation(tensor, image, text),))


def _parse_ome_xml(path: str, xml: str | bytes, check_paths: PathCheck) -> Metadata:
    """Parse `xml` after checking the files that it references, which tifffile will open."""
    check_paths(_get_sibling_path(path, name) for name in ome_xml.list_external_files(xml))
    return ome_xml.parse_document(xml)


def _check_ndtiff_paths(path: str, check_paths: PathCheck) -> None:
    index_path = _get_sibling_path(path, NDTIFF_INDEX_NAME)
    check_paths([index_path])
    if os.path.exists(index_path):
        check_paths({_get_sibling_path(path, entry[1]) for entry in read_ndtiff_index(index_path)})


def _get_sibling_path(path: str, name: str) -> str:
    return os.path.join(os.path.dirname(path), name)


def _read_from_metadata_file(path: str, metadata_name: str, check_paths: PathCheck) -> Dataset:
    """Read the dataset of the BinaryOnly file at `path`, whose OME-XML is in `metadata_name`."""
    metadata_path = _get_sibling_path(path, os.path.basename(metadata_name))
    check_paths([metadata_path])
    if not os.path.exists(metadata_path):
        raise ReadError(
            f"{os.path.basename(path)} is part of {metadata_name}, which is not in the same folder."
        )
    if metadata_path.lower().endswith(".ome"):
        return _read_from_ome_xml_file(metadata_path, check_paths)
    with TiffFile(metadata_path) as tiff:
        document = _parse_ome_xml(metadata_path, tiff.ome_metadata or "", check_paths)
        return _build_dataset(metadata_path, tiff, document)


def _read_from_ome_xml_file(path: str, check_paths: PathCheck) -> Dataset:
    """Read the dataset that the standalone OME-XML file at `path` describes."""
    xml = Path(path).read_bytes()
    document = _parse_ome_xml(path, xml, check_paths)
    tiff_paths = (_get_sibling_path(path, name) for name in ome_xml.list_external_files(xml))
    first_path = next(filter(os.path.isfile, tiff_paths), None)
    if first_path is None:
        raise ReadError(f"All files that {os.path.basename(path)} references are missing.")
    with TiffFile(first_path, omexml=ome_xml.decode_document(xml)) as tiff:
        return _build_dataset(path, tiff, document)


def _build_dataset(
    path: str, tiff: TiffFile, document: Metadata, *, had_pages: bool = False
) -> Dataset:
    """Build the dataset of `tiff`. `document` is its parsed OME-XML, or empty if it has none.

    `had_pages` is whether version 1 overlooked that XML, and served a plain stack of pages.
    """
    pyramids = list_image_series(tiff)
    if not pyramids:
        raise ReadError(f"{os.path.basename(path)} contains no image.")
    all_series = [levels[0] for levels in pyramids]
    _check_completeness(path, tiff, all_series[0], document)
    images = document.get("images", [])
    tensors = [_build_tensor(path, levels) for levels in pyramids]
    pages = [series.keyframe for series in all_series]
    if all_series[0].kind in ("mmstack", "ndtiff"):
        tensors = _split_positions(tensors[0], tiff, images)
        tensors = add_tile_grids(tensors, tiff) if all_series[0].kind == "ndtiff" else tensors
    elif images and had_pages and len(tensors) == len(images) == 1:
        tensors = [_replace_page_stack(tensors[0], all_series[0], images[0])]
    elif images:
        matches = ome.match_ome_images(all_series, images)
        tensors = list(map(ome.apply_ome_metadata, tensors, matches, pages))
    else:
        tensors = [
            apply_tiff_metadata(tensor, tiff, series, str(index) if len(tensors) > 1 else "")
            for index, (tensor, series) in enumerate(zip(tensors, all_series, strict=True))
        ]
    if len(tensors) == len(pages):
        codes = (page.tags.valueof(EXIF_ORIENTATION_TAG) for page in pages)
        tensors = list(map(orient_tensor, tensors, codes))
    tensors = add_ome_rois(tensors, document)
    entries = (tiff.imagej_metadata if tiff.is_imagej else None) or {}
    if len(tensors) == 1 and not tensors[0].rois and entries.keys() & {"ROI", "Overlays"}:
        from napari_biotensor.formats.readers.tiff.imagej_rois import add_imagej_rois

        tensors = [add_imagej_rois(tensors[0], entries)]
    members = sorted({data_path for tensor in tensors for data_path in tensor.data_paths})
    if all_series[0].kind == "ndtiff":  # It grows with the acquisition.
        members.append(_get_sibling_path(path, NDTIFF_INDEX_NAME))
    if not images:
        return Dataset(path, "tiff", tuple(tensors), tensors[0].metadata, tuple(members))
    if any(page is None for series in all_series for page in series):
        members.append(os.path.dirname(path))  # The missing files may be added to it later.
    return Dataset(path, "ome-tiff", tuple(tensors), document, tuple(members))


def _replace_page_stack(tensor: Tensor, series: TiffPageSeries, image: Metadata) -> Tensor:
    """Return an OME image under the id that version 1 gave to its stack of pages."""
    page_ndim = series.keyframe.ndim
    page_count = math.prod(tensor.shape[:-page_ndim])
    stack_ndim = int(page_count > 1)
    labels = ("page",) * stack_ndim + tensor.dim_labels[-page_ndim:]
    tensor = mark_reshaped(tensor, labels, (page_count,) * stack_ndim + tensor.shape[-page_ndim:])
    return replace(tensor, metadata={"images": [image]})


def _check_completeness(
    path: str, tiff: TiffFile, series: TiffPageSeries, document: Metadata
) -> None:
    """Raise `ReadError` for a truncated file, which tifffile would present as a smaller one."""
    name = os.path.basename(path)
    expected_count = None
    if tiff.is_imagej and not document:
        expected_count = get_nested(tiff.imagej_metadata, "images")
    plane_count = math.prod(series.shape) // max(series.keyframe.size, 1)
    is_short = isinstance(expected_count, int) and plane_count < expected_count
    if is_short and series.kind != "mmstack":
        raise ReadError(f"{name} is truncated: it has {plane_count} of {expected_count} planes.")
    if document.get("images") and series.kind not in ("ome", "mmstack"):
        raise ReadError(f"The planes of {name} do not match its OME-XML.")
    # A contiguous series is instead checked against the file size, by `TiffPageReader`.
    should_check_ifd_chain = series.kind in ("generic", "uniform", "svs", "qpi") or (
        series.kind == "shaped" and series.dataoffset is None
    )
    if should_check_ifd_chain and _has_unreadable_pages(path, tiff):
        raise raw.make_truncation_error(path)


def _has_unreadable_pages(path: str, tiff: TiffFile) -> bool:
    """Return whether the last readable IFD has a nonzero offset to a next IFD."""
    layout = tiff.tiff
    ifd_offset = tiff.pages[len(tiff.pages) - 1].offset
    tag_count_bytes = raw.read_range(path, ifd_offset, layout.tagnosize)
    (tag_count,) = struct.unpack(layout.tagnoformat, tag_count_bytes)
    pointer_offset = ifd_offset + layout.tagnosize + tag_count * layout.tagsize
    return any(raw.read_range(path, pointer_offset, layout.offsetsize))


def _build_tensor(path: str, pyramid: list[TiffPageSeries]) -> Tensor:
    series = pyramid[0]
    readers = [TiffPageReader(level, path) for level in pyramid]
    base = readers[0]
    levels = tuple(
        reader.level
        for reader in readers
        if reader.axis_codes == base.axis_codes and reader.dtype == base.dtype
    )
    tensor = Tensor("", tuple(base.axis_codes), base.dtype, levels, (path,), base.external_paths)
    rgb_tensor = colors.convert_to_rgb(tensor, series)
    is_rgb = rgb_tensor is not None or colors.is_decoded_as_rgb(series.keyframe)
    former = squeeze_axes(replace(tensor, dim_labels=tuple(base.former_axis_codes)))
    tensor = squeeze_axes(rgb_tensor or tensor)
    tensor = replace(
        tensor,
        dim_labels=_get_dim_labels(tensor, series.kind, is_rgb),
        has_unsafe_codec=any(
            level.keyframe.compression not in _SAFE_COMPRESSIONS for level in pyramid
        ),
        fills_absent_planes=base.fills_absent_planes,
    )
    if colors.was_served_as_rgb(series):
        return tensor if is_rgb else mark_changed(tensor)
    if rgb_tensor:  # Its samples were channels.
        return mark_reshaped(tensor, _get_dim_labels(former, series.kind, False), tensor.shape)
    former_labels = _get_dim_labels(former, series.kind, is_rgb)
    if former_labels != tensor.dim_labels:
        return mark_reshaped(tensor, former_labels, former.shape)
    return tensor


def _get_dim_labels(tensor: Tensor, series_format: str, is_rgb: bool) -> tuple[str, ...]:
    """Convert the tifffile axis codes in `tensor.dim_labels` to unique axis labels."""
    labels: list[str] = []
    for code, size in zip(tensor.dim_labels, tensor.shape, strict=True):
        label = _AXIS_LABELS.get(code, code)
        if code == "S" and not (is_rgb and size in (3, 4)):
            label = "sample" if "C" in tensor.dim_labels else "C"
        elif code == "I" and series_format == "imagej":  # ImageJ treats a plain stack as z slices.
            label = "Z"
        elif code == "P" and series_format == "lsm":
            label = "position"
        labels.append(f"{label}{len(labels)}" if label in labels else label)
    return tuple(labels)


def _split_positions(stack: Tensor, tiff: TiffFile, images: list[Metadata]) -> list[Tensor]:
    """Return one tensor per Micro-Manager stage position, which tifffile combines in `stack`."""
    tensors = [stack]
    if "position" in stack.dim_labels:
        axis = stack.dim_labels.index("position")
        tensors = [select_index(stack, axis, index) for index in range(stack.shape[axis])]
    if not images:
        series = tiff.series[0]
        return [
            apply_tiff_metadata(tensor, tiff, series, str(index))
            for index, tensor in enumerate(tensors)
        ]
    if len(images) != len(tensors):
        # The images cannot be matched to positions, but all positions have the same calibration.
        pixels = {key: value for key, value in images[0]["pixels"].items() if key != "planes"}
        images = [{"id": f"Image:{index}", "pixels": pixels} for index in range(len(tensors))]
    return list(map(partial(ome.apply_ome_metadata, page=tiff.pages.first), tensors, images))
