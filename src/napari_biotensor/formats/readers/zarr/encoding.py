"""Map the codecs of a Zarr array to the encoding of its blocks."""

from typing import Any

import numpy as np

from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.protocol.chunks import codecs
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

# Zarr's names for these codecs are the same.
_SUPPORTED_CODECS = (codecs.BLOSC, codecs.ZSTD, codecs.ZLIB, codecs.GZIP)


def find_block_encoding(
    document: Metadata, dtype: np.dtype[Any], fill_value: Any
) -> BlockEncoding | None:
    """Return the encoding of the array's chunk files, or None unless a client can decode them."""
    if document.get("zarr_format") == 3:
        names = [get_nested(codec, "name") for codec in document["codecs"]]
        is_supported = len(names) == 2 and names[0] == "bytes"
        codec, options = names[-1], get_nested(document["codecs"][-1], "configuration")
        is_big_endian = get_nested(document, "codecs", 0, "configuration", "endian") == "big"
    else:
        is_supported = document["order"] == "C" and not document.get("filters")
        codec, options = get_nested(document, "compressor", "id"), document.get("compressor")
        is_big_endian = str(document["dtype"]).startswith(">")
    is_supported &= get_nested(options, "cname") != "snappy"  # Not every build of blosc has it.
    # tensorstore normalizes the bytes of a boolean array.
    if not is_supported or codec not in _SUPPORTED_CODECS or dtype.kind not in "iufc":
        return None
    stored_dtype = dtype.newbyteorder(">" if is_big_endian else "<")
    fill_bytes = np.array(0 if fill_value is None else fill_value).astype(stored_dtype).tobytes()
    return BlockEncoding(codec=codec, dtype=stored_dtype.str, fill_value=fill_bytes)
