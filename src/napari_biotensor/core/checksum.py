"""The checksum of uploaded and cached chunks."""

from typing import Any

import numpy as np

from napari_biotensor.core.grid import Pixels


def compute_checksum(pixels: Pixels) -> int:
    """Return the CRC-32 of the bytes in C order. libdeflate is ten times faster than zlib."""
    from imagecodecs import deflate_crc32

    raw_bytes: Any = np.ravel(pixels).view(np.uint8)
    return int(deflate_crc32(raw_bytes))
