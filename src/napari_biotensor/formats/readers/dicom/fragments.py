"""Locate the compressed frames of a DICOM file, so that reading one costs the same for any."""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw

_ITEM_HEADER = struct.Struct("<HHI")
_ITEM_TAG = (0xFFFE, 0xE000)


class FragmentIndex:
    """The items of the encapsulated pixel data that starts at byte `offset` of a file."""

    def __init__(
        self, path: str, offset: int, frame_count: int, extended_offsets: bytes | None
    ) -> None:
        self._path = path
        self._offset = offset
        self._frame_count = frame_count
        self._extended_offsets = extended_offsets

    def is_truncated(self) -> bool:
        """Return whether the file ends before the delimiter that follows the last frame."""
        try:
            offsets = self._frame_offsets
            with open(self._path, "rb", buffering=0) as file:
                list(_iter_items(file, self._offset if offsets is None else int(offsets[-1])))
        except ReadError:
            return True
        return False

    def read_frame(self, index: int) -> bytes | None:
        """Return a frame's bytes, or None if only a decoder can find the boundaries of frames."""
        offsets = self._frame_offsets
        if offsets is None:
            return None
        end = offsets[index + 1] if index + 1 < len(offsets) else os.path.getsize(self._path)
        with open(self._path, "rb", buffering=0) as file:
            items = takewhile(lambda item: item[0] < end, _iter_items(file, int(offsets[index])))
            return b"".join(raw.read_at(file, start, size) for start, size in items)

    @cached_property
    def _frame_offsets(self) -> NDArray[np.int64] | None:
        """The offset of each frame's first item, from a table or else from all item headers."""
        with open(self._path, "rb", buffering=0) as file:
            items = _iter_items(file, self._offset)
            table_start, table_size = next(items, (self._offset, 0))
            if self._extended_offsets:
                table = np.frombuffer(self._extended_offsets, "<u8").astype(np.int64)
            else:
                table = np.frombuffer(raw.read_at(file, table_start, table_size), "<u4")
            if len(table) == self._frame_count and (table[1:] > table[:-1]).all():
                return table.astype(np.int64) + table_start + table_size
            offsets = np.array([start for start, _ in items], np.int64) - _ITEM_HEADER.size
        is_known = len(offsets) == self._frame_count or (self._frame_count == 1 and len(offsets))
        return offsets[: self._frame_count] if is_known else None


def _iter_items(file: BinaryIO, offset: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and the size of the content of each item, up to the delimiter."""
    while (header := _ITEM_HEADER.unpack(raw.read_at(file, offset, 8)))[:2] == _ITEM_TAG:
        yield offset + _ITEM_HEADER.size, header[2]
        offset += _ITEM_HEADER.size + header[2]
