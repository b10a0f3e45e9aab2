"""Read the tags of an IFD that determine how the bytes of its page are decoded.

tifffile reads these for one page of a series, its keyframe, and assumes them for the others.
"""

import struct
from typing import BinaryIO

from tifffile import TIFF, TiffFormat

from napari_biotensor.formats.io import raw

_IMAGE_LENGTH, _ROWS_PER_STRIP = 257, 278
_SAMPLES_PER_PIXEL, _PLANAR_CONFIGURATION = 277, 284
# The default of each tag, by its code.
_LAYOUT_TAGS = {
    256: 0,  # ImageWidth
    _IMAGE_LENGTH: 0,
    258: 1,  # BitsPerSample
    259: 1,  # Compression
    266: 1,  # FillOrder
    _SAMPLES_PER_PIXEL: 1,
    _ROWS_PER_STRIP: 2**32 - 1,
    _PLANAR_CONFIGURATION: 1,
    317: 1,  # Predictor
    322: 0,  # TileWidth
    323: 0,  # TileLength
    339: 1,  # SampleFormat
}


def read_layout_tags(file: BinaryIO, tiff_format: TiffFormat, offset: int) -> dict[int, int]:
    """Return the first value of each such tag by its code, for the IFD at byte `offset`."""
    count_bytes = raw.read_at(file, offset, tiff_format.tagnosize)
    (tag_count,) = struct.unpack(tiff_format.tagnoformat, count_bytes)
    entries = raw.read_at(file, offset + len(count_bytes), tag_count * tiff_format.tagsize)
    entry_format = tiff_format.tagformat1 + tiff_format.tagformat2[1:]
    values = dict(_LAYOUT_TAGS)
    for code, data_type, count, field in struct.iter_unpack(entry_format, entries):
        if code in values:
            value_format = tiff_format.byteorder + TIFF.DATA_FORMATS[data_type]
            size = struct.calcsize(value_format)
            if count * size > len(field):  # The field has the offset of the values.
                field = raw.read_at(file, struct.unpack(tiff_format.offsetformat, field)[0], size)
            values[code] = struct.unpack_from(value_format, field)[0]
    values[_ROWS_PER_STRIP] = min(values[_ROWS_PER_STRIP], values[_IMAGE_LENGTH])
    if values[_SAMPLES_PER_PIXEL] == 1:
        del values[_PLANAR_CONFIGURATION]
    return values
