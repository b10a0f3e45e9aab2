"""Parse the header of one DICOM file, and decode its frames.

Only the attributes named in this package are accessed, so no patient information is exposed.
"""

import logging
import math
import os
import struct
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import as_pixel_options, pixel_dtype

from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError
from napari_biotensor.formats import registry
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.metadata import make_window
from napari_biotensor.formats.readers.dicom.attributes import get_functional_group, parse_floats
from napari_biotensor.formats.readers.dicom.codecs import register_decoders
from napari_biotensor.formats.readers.dicom.fragments import FragmentIndex
from napari_biotensor.formats.readers.dicom.slide_header import SlideInstance, parse_slide_instance
from napari_biotensor.formats.readers.rescaling import LinearRescale

logging.getLogger("pydicom").setLevel(logging.CRITICAL)
register_decoders()

# The acquisition attributes that are served as metadata: only coded terms and numbers, because
# free text, dates and ids can identify a person.
_SERVED_TEXT_KEYWORDS = ("Modality", "PhotometricInterpretation", "RescaleType")
_SERVED_NUMERIC_KEYWORDS = (
    "SliceThickness", "GantryDetectorTilt", "KVP", "RepetitionTime", "MagneticFieldStrength",
    "BitsStored",
)  # fmt: skip
_SORT_KEYWORDS = (
    "TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber"
)  # fmt: skip
_PIXEL_ELEMENTS = {0x0010: "PixelData", 0x0008: "FloatPixelData", 0x0009: "DoubleFloatPixelData"}
_UNDEFINED_LENGTH = 0xFFFFFFFF
# Each is an odd number if it is read as a length, which DICOM does not allow.
_PIXEL_VRS = (b"OB", b"OW", b"OF", b"OD", b"UN")
_MAX_DESCRIPTION_LENGTH = 64
# A file without a preamble starts with one of these group numbers.
_INITIAL_GROUP_NUMBERS = (b"\x02\x00", b"\x08\x00")


@dataclass(frozen=True, slots=True)
class DicomFrame:
    """The geometry and the rescale parameters of the frame at `index` in the file at `path`."""

    path: str
    index: int
    rescale: LinearRescale
    # The position of the first pixel, in millimeters.
    position: tuple[float, ...]
    # The direction cosines of the rows and the columns.
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    # Orders frames that have the same position.
    sort_key: tuple[float, ...]


@dataclass(frozen=True)
class DicomFile:
    """The header values of one DICOM file that are needed to describe and decode its frames."""

    path: str
    # Of the file, before the header was read.
    signature: Hashable
    series_uid: str
    # The frame shape (rows, columns, samples) and the dtype, after applying `lookup_table`.
    shape: Shape
    dtype: np.dtype[Any]
    frames: tuple[DicomFrame, ...]
    frame_time: float | None
    window: tuple[float, float] | None
    metadata: Metadata
    transfer_syntax: uid.UID
    decoder_options: dict[str, Any] = field(repr=False)
    pixel_offset: int
    lookup_table: Pixels | None = field(repr=False)
    description: str
    instance_number: float | None
    # Whether the lowest value is displayed as white.
    is_inverted: bool
    # The height of a pixel divided by its width, for a file without a pixel spacing.
    aspect_ratio: float
    # None if the pixel data is not compressed frame by frame.
    fragments: FragmentIndex | None = field(repr=False)
    is_truncated: bool
    # For an instance of a whole slide, whose tiles are not in `frames`.
    slide: SlideInstance | None

    def read_frame(self, index: int) -> Pixels:
        """Return the frame at `index`, with `lookup_table` applied but not yet rescaled."""
        nbytes = math.prod(self.shape) * self.dtype.itemsize
        return decode_frame(self.path, index, nbytes, lambda: self._decode_frame(index))

    def _decode_frame(self, index: int) -> Pixels:
        decoder = get_decoder(self.transfer_syntax)
        if self.fragments and (content := self.fragments.read_frame(index)):
            options: dict[str, Any] = self.decoder_options | {"number_of_frames": 1}
            options.pop("extended_offsets", None)
            return self._convert_frame(decoder.as_array(encapsulate([content]), **options)[0])
        with open(self.path, "rb") as file:
            source: Any = file
            if self.transfer_syntax.is_deflated:
                source = pydicom.dcmread(file)[self.decoder_options["pixel_keyword"]].value
            file.seek(self.pixel_offset)
            pixels, _ = decoder.as_array(source, index=index, **self.decoder_options)
        return self._convert_frame(pixels)

    def _convert_frame(self, pixels: Pixels) -> Pixels:
        if self.lookup_table is not None:
            pixels = self.lookup_table[pixels]
        return pixels.reshape(self.shape)


def read_dicom_file(path: str, signature: Hashable) -> DicomFile:
    """Read the header of the DICOM file at `path`."""
    with open(path, "rb") as file:
        if not registry.has_dicom_magic(path) and file.read(2) not in _INITIAL_GROUP_NUMBERS:
            raise ReadError(f"{os.path.basename(path)} is not a DICOM file.")
        file.seek(0)
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if "Rows" not in header or "BitsAllocated" not in header:
            raise ReadError(f"{os.path.basename(path)} contains no DICOM image.")
        # Files that predate the preamble do not declare a transfer syntax.
        if "TransferSyntaxUID" not in header.file_meta:
            is_implicit, _ = header.original_encoding
            header.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            )
        transfer_syntax = header.file_meta.TransferSyntaxUID
        options = as_pixel_options(header, as_rgb=True)
        if transfer_syntax.is_deflated:
            options["pixel_keyword"] = "PixelData"
        else:
            options |= _parse_pixel_element(file, transfer_syntax)
    offset, length = options.pop("offset", 0), options.pop("length", 0)
    frame_count = options["number_of_frames"]
    fragments = None
    if length == _UNDEFINED_LENGTH:
        fragments = FragmentIndex(path, offset, frame_count, header.get("ExtendedOffsetTable"))
    slide = parse_slide_instance(header, frame_count)
    # Decoders silently fill in a truncated frame.
    is_truncated = (
        fragments.is_truncated() if fragments else offset + length > os.path.getsize(path)
    )
    aspect = parse_floats(header.get("PixelAspectRatio"))
    if not 0 < frame_count <= os.path.getsize(path):
        raise ValueError(f"NumberOfFrames={frame_count} is not positive, or exceeds the file size")
    stored_dtype = pixel_dtype(header, as_float=options["pixel_keyword"] != "PixelData")
    lookup_table = _build_lookup_table(header, stored_dtype)
    should_rescale = lookup_table is None
    if lookup_table is None:
        sample_count, dtype = header.SamplesPerPixel, stored_dtype
    else:
        sample_count, dtype = math.prod(lookup_table.shape[1:]), lookup_table.dtype
    return DicomFile(
        path=path,
        signature=signature,
        series_uid=str(header.get("SeriesInstanceUID", "")),
        shape=(header.Rows, header.Columns, sample_count),
        dtype=dtype,
        frames=tuple(
            _parse_frame(path, header, index, should_rescale)
            for index in range(1 if slide else frame_count)
        ),
        frame_time=parse_float(header.get("FrameTime")),
        window=_parse_window(header) if sample_count == 1 else None,
        metadata=_build_format_metadata(header),
        transfer_syntax=transfer_syntax,
        decoder_options=options,
        pixel_offset=offset,
        lookup_table=lookup_table,
        description=" ".join(str(header.get("SeriesDescription") or "").split())[
            :_MAX_DESCRIPTION_LENGTH
        ],
        instance_number=parse_float(header.get("InstanceNumber")),
        is_inverted=header.PhotometricInterpretation == "MONOCHROME1",
        aspect_ratio=aspect[0] / aspect[1] if len(aspect) == 2 and min(aspect) > 0 else 1.0,
        fragments=fragments,
        is_truncated=is_truncated,
        slide=slide,
    )


def _parse_pixel_element(file: BinaryIO, transfer_syntax: uid.UID) -> dict[str, Any]:
    """Return the keyword, VR, offset and length of the pixel element at the position of `file`."""
    byte_order = "<" if transfer_syntax.is_little_endian else ">"
    start = file.tell()
    header_bytes = file.read(12)
    if len(header_bytes) < 8:  # The file ends before its pixels.
        return {"pixel_keyword": "PixelData", "offset": start, "length": 8}
    # Some writers declare an explicit VR and write none, or the reverse.
    has_vr = header_bytes[4:6] in _PIXEL_VRS
    header_size = 12 if has_vr else 8
    length_bytes = header_bytes[header_size - 4 : header_size].ljust(4, b"\1")
    (length,) = struct.unpack(f"{byte_order}I", length_bytes)
    (element_number,) = struct.unpack(f"{byte_order}H", header_bytes[2:4])
    options = {"pixel_keyword": _PIXEL_ELEMENTS[element_number]}
    if has_vr:
        options["pixel_vr"] = header_bytes[4:6].decode()
    return {**options, "offset": start + header_size, "length": length}


def _build_lookup_table(header: Any, stored_dtype: np.dtype[Any]) -> Pixels | None:
    """Return the color or modality value of every stored value, if the file has such a LUT."""
    is_palette = header.PhotometricInterpretation == "PALETTE COLOR"
    if not (is_palette or header.get("ModalityLUTSequence")) or stored_dtype.itemsize > 2:
        return None
    # Negative values wrap around to the end, so they can be used directly as indices.
    values = np.arange(256**stored_dtype.itemsize).astype(stored_dtype).astype(np.int32)
    apply_lut = apply_color_lut if is_palette else apply_modality_lut
    return apply_lut(values, header)


def _parse_frame(path: str, header: Any, index: int, should_rescale: bool) -> DicomFrame:
    def get_values(group_keyword: str, keyword: str) -> tuple[float, ...]:
        return parse_floats(get_functional_group(header, index, group_keyword).get(keyword))

    slopes = get_values("PixelValueTransformationSequence", "RescaleSlope")
    slopes = slopes or parse_floats(header.get("DoseGridScaling"))
    intercepts = get_values("PixelValueTransformationSequence", "RescaleIntercept")
    rescale = LinearRescale(_get_first_or_zero(slopes) or 1.0, _get_first_or_zero(intercepts))
    position = get_values("PlanePositionSequence", "ImagePositionPatient")
    orientation = get_values("PlaneOrientationSequence", "ImageOrientationPatient")
    depths = parse_floats(header.get("GridFrameOffsetVector"))
    if len(position) != 3 or len(orientation) != 6:
        position = orientation = ()
    elif index < len(depths):
        normal = np.cross(orientation[:3], orientation[3:])
        position = tuple((position + normal * (depths[index] - depths[0])).tolist())
    sort_values = [get_values("FrameContentSequence", "TemporalPositionIndex")]
    sort_values += [parse_floats(header.get(keyword)) for keyword in _SORT_KEYWORDS]
    return DicomFrame(
        path=path,
        index=index,
        rescale=rescale if should_rescale else LinearRescale(),
        position=position,
        orientation=orientation,
        spacing=get_values("PixelMeasuresSequence", "PixelSpacing"),
        sort_key=(*map(_get_first_or_zero, sort_values), index),
    )


def _get_first_or_zero(values: tuple[float, ...]) -> float:
    return values[0] if values else 0.0


def _parse_window(header: Any) -> tuple[float, float] | None:
    group = get_functional_group(header, 0, "FrameVOILUTSequence")
    centers = parse_floats(group.get("WindowCenter"))
    widths = parse_floats(group.get("WindowWidth"))
    if not centers or not widths:
        return None
    return make_window(centers[0] - widths[0] / 2, centers[0] + widths[0] / 2)


def _build_format_metadata(header: Any) -> Metadata:
    text_values = {key: str(header.get(key) or "") for key in _SERVED_TEXT_KEYWORDS}
    numeric_values = {key: parse_float(header.get(key)) for key in _SERVED_NUMERIC_KEYWORDS}
    values = text_values | numeric_values
    return {key: value for key, value in values.items() if value not in ("", None)}
