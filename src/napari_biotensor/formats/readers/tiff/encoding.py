"""Map the compression of a TIFF page to the encoding of its blocks."""

import numpy as np
from tifffile import COMPRESSION, TiffPage
from tifffile.tifffile import jpeg_decode_colorspace

from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

_CODECS_BY_COMPRESSION: dict[int, str] = {
    COMPRESSION.JPEG: codecs.JPEG,
    COMPRESSION.JPEG2000: codecs.JPEG_2000,
    COMPRESSION.APERIO_JP2000_RGB: codecs.JPEG_2000,
    COMPRESSION.APERIO_JP2000_YCBC: codecs.JPEG_2000,
    COMPRESSION.ADOBE_DEFLATE: codecs.ZLIB,
    COMPRESSION.DEFLATE: codecs.ZLIB,
    COMPRESSION.ZSTD: codecs.ZSTD,
}


def find_block_encoding(page: TiffPage, row_length: int) -> BlockEncoding | None:
    """Return the encoding of the page's segments, or None unless a client can decode them."""
    codec, dtype = _CODECS_BY_COMPRESSION.get(page.compression), page.dtype
    if (
        codec is None
        or dtype is None
        or dtype.kind not in "iuf"
        or page.bitspersample != 8 * dtype.itemsize
        or (page.predictor, page.fillorder) != (1, 1)
        or (page.is_subsampled and codec not in codecs.LOSSY_CODECS)
    ):
        return None
    if codec not in codecs.LOSSY_CODECS:
        dtype = dtype.newbyteorder(page.parent.byteorder)
    fill_value = np.array(page.nodata, dtype).tobytes()
    encoding = BlockEncoding(
        codec=codec, dtype=dtype.str, fill_value=fill_value, row_length=row_length
    )
    if codec == codecs.JPEG:
        color_space, output_color_space = jpeg_decode_colorspace(
            page.photometric, page.planarconfig, page.extrasamples, page.is_jfif
        )
        if isinstance(output_color_space, str):
            return None
        encoding.MergeFrom(
            BlockEncoding(
                jpeg_tables=page.jpegtables,
                color_space=color_space,
                output_color_space=output_color_space,
            )
        )
    return encoding
