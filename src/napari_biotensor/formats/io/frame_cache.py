"""A cache of decoded frames that are served as several chunks."""

import math
import os
from collections.abc import Callable, Hashable
from threading import Condition
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_biotensor.core.grid import Pixels, Shape
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io.handle_pool import get_file_signature
from napari_biotensor.formats.model import StoredLevel

_MAX_CACHE_BYTES = 2**30
# A frame up to this size is sent as one chunk, which the client caches.
_MAX_UNCACHED_FRAME_BYTES = 8 * 2**20


def decode_frame(
    path: str, frame_key: Hashable, nbytes: int, decode: Callable[[], Pixels]
) -> Pixels:
    """Return `decode()`, cached if a frame of `nbytes` bytes is served as several chunks."""
    if nbytes > _MAX_UNCACHED_FRAME_BYTES:
        return get_cached_frame(path, frame_key, decode)
    return decode()


@cached(
    # A frame that exceeds the cache's capacity evicts all others, and is still cached.
    LRUCache(
        _MAX_CACHE_BYTES, getsizeof=lambda pixels: min(pixels.nbytes + 1024, _MAX_CACHE_BYTES)
    ),
    key=lambda path, frame_key, decode: (get_file_signature(path), frame_key),
    condition=Condition(),
)
def get_cached_frame(path: str, frame_key: Hashable, decode: Callable[[], Pixels]) -> Pixels:
    """Return `decode()` as a read-only array, cached by `frame_key` and the file's signature."""
    pixels = decode()
    pixels.flags.writeable = False
    return pixels


def make_cached_level(
    path: str, key: Hashable, shape: Shape, dtype: np.dtype[Any], decode: Callable[[], Pixels]
) -> StoredLevel:
    """Return a level for an array that can only be decoded as a whole, up to 2 GiB."""
    if math.prod(shape) * dtype.itemsize > 2 * _MAX_CACHE_BYTES:
        raise ReadError(
            f"{os.path.basename(path)} decodes to more than 2 GiB at once: save it uncompressed."
        )
    block_shape = (*[1] * (len(shape) - 1), *shape[-1:])
    return StoredLevel(
        shape, block_shape, lambda box: np.asarray(get_cached_frame(path, key, decode)[box])
    )
