"""The progress of a local time-lapse, from the chunk files that exist."""

import hashlib
import json
import math
import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from napari_biotensor.core import axes, grid
from napari_biotensor.core.frames import LIVE_INTERVAL, MIN_WRITE_TIMEOUT, count_complete_frames
from napari_biotensor.core.grid import Index, Pixels
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.model import Tensor
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.store import ZarrArray, ZarrStore

# The seconds within which a writer is assumed to resize all levels, and to finish a file.
_RESIZE_TIMEOUT = 30.0
_WRITE_TIMEOUT = 10.0
# The limits on the files that are looked for to see that a frame has started, and decoded.
_MAX_PROBED_FILES = 64
_MAX_DECODED_FILES = 4
# A writer has stopped if it pauses for this many of its latest intervals between frames.
_MAX_MISSED_INTERVALS = 3
_KEY_PATTERN = re.compile(r"(?:c[/.\\])?(\d+)(?:[/.\\]\d+)*")


class ZarrFrames:
    """The `FrameFiles` of the levels `arrays`. They are outdated from `expiry_time` on."""

    listing_key = ""

    def __init__(self, arrays: Sequence[ZarrArray], expiry_time: float) -> None:
        self._arrays = arrays
        self._expiry_time = expiry_time
        self._files = [array.files for array in arrays if array.files]
        self._frame_count = arrays[0].level.shape[0]
        # A block is the frames that share their files.
        self._block_length = self._files[0].format.file_shape[0]
        self._complete_blocks: set[int] = set()

    def get_layout_key(self, frame_count: int) -> str:
        entries = (
            [
                (array.node.path, array.level.factors, array.level.origin, array.level.shape[1:])
                for array in self._arrays
            ],
            [array.node.document | {"shape": None, "attributes": None} for array in self._arrays],
        )
        return hashlib.blake2b(json.dumps(entries).encode(), digest_size=8).hexdigest()

    def find_frame(self, path: str) -> int | None:
        for files in self._files:
            if path.startswith(files.prefix) and (
                match := _KEY_PATTERN.fullmatch(path, len(files.prefix))
            ):
                return int(match[1]) * self._block_length
        return None

    def is_outdated(self) -> bool:
        return time.time() > self._expiry_time

    def count_frames(self) -> tuple[int, int]:
        length = self._block_length
        blocks = range(-(-self._frame_count // length))
        started_count = len(blocks)
        if blocks and not self._is_started(blocks[-1]):
            started_count = bisect_left(blocks, True, key=lambda block: not self._is_started(block))
        block_count = count_complete_frames(started_count, self._is_complete)
        count = min(block_count * length, self._frame_count)
        if length > 1 and block_count == started_count > 0:
            count = (block_count - 1) * length + self._count_written_frames(block_count - 1)
        return count, count // length * length

    def get_write_deadline(self, frame: int) -> float:
        block = frame // self._block_length
        blocks = range(max(0, block - 2), block + 1)
        write_times = [value for value in map(self._get_write_time, blocks) if value]
        timeout = 0.0
        # A detector leaves no chunk blank, so only dense frames indicate a paced acquisition.
        if block and self._is_complete(block - 1):
            intervals = (_MAX_MISSED_INTERVALS * (b - a) for a, b in pairwise(write_times))
            timeout = max(intervals, default=LIVE_INTERVAL)
        return max(write_times, default=0.0) + max(timeout, MIN_WRITE_TIMEOUT)

    def _get_write_time(self, block: int) -> float:
        """Return the latest modification time of the probed files, or 0 if there is none."""
        write_time = 0.0
        for path in self._iter_probed_files(block):
            with suppress(FileNotFoundError):
                write_time = max(write_time, os.path.getmtime(path))
        return write_time

    def _is_started(self, block: int) -> bool:
        return any(map(os.path.exists, self._iter_probed_files(block)))

    def _iter_probed_files(self, block: int) -> Iterator[str]:
        files = self._files[0]
        grid_shape = grid.ceil_div(files.format.shape, files.format.file_shape)[1:]
        file_count = math.prod(grid_shape)
        positions = range(0, file_count, max(1, file_count // _MAX_PROBED_FILES))
        indices = (
            (block, *map(int, np.unravel_index(position, grid_shape))) for position in positions
        )
        return map(files.get_file, indices)

    def _is_complete(self, block: int) -> bool:
        """Return whether every file exists, and those that may be half written can be decoded."""
        if block not in self._complete_blocks:
            with suppress(FileNotFoundError, ReadError):
                for write_time, level, index in sorted(self._iter_files(block))[
                    -_MAX_DECODED_FILES:
                ]:
                    if time.time() - write_time < _WRITE_TIMEOUT:
                        self._read_first_chunks(level, index)
                self._complete_blocks.add(block)
        return block in self._complete_blocks

    def _count_written_frames(self, block: int) -> int:
        """Count the frames of `block` up to the last that is not blank in its oldest file."""
        with suppress(FileNotFoundError, ReadError):
            _, level, index = min(self._iter_files(block))
            frames = self._read_first_chunks(level, index)
            values = np.ascontiguousarray(frames).reshape(len(frames), -1)
            is_blank = (values == values[:, :1]) | (values != values)
            return int(np.flatnonzero(~is_blank.all(axis=1)).max(initial=-1)) + 1
        return 0

    def _iter_files(self, block: int) -> Iterator[tuple[float, int, Index]]:
        """Yield the time, the level and the index of each file, or raise for a missing one."""
        for level, files in reversed(list(enumerate(self._files))):
            grid_shape = grid.ceil_div(files.format.shape, files.format.file_shape)
            for index in product([block], *(reversed(range(size)) for size in grid_shape[1:])):
                yield os.path.getmtime(files.get_file(index)), level, index

    def _read_first_chunks(self, level: int, index: Index) -> Pixels:
        """Read the first chunk of each frame in a file."""
        array_format = self._files[level].format
        frames, *box = grid.get_chunk_box(index, array_format.file_shape, array_format.shape)
        spans = zip(box, array_format.chunk_shape[1:], strict=True)
        chunk_box = [slice(span.start, min(span.stop, span.start + size)) for span, size in spans]
        with translate_read_errors(self._files[level].prefix):
            return self._arrays[level].level.read_box((frames, *chunk_box))


def build_growing_tensor(
    store: ZarrStore,
    field: str,
    dim_labels: tuple[str, ...],
    node: ZarrNode,
    arrays: Sequence[ZarrArray],
    metadata: Metadata,
) -> Tensor:
    """Return `store.build_tensor(...)`, with `frames` if it is a local time-lapse."""
    tensor = store.build_tensor(field, dim_labels, node, arrays, metadata)
    block_lengths = {array.files and array.files.format.file_shape[:1] for array in arrays}
    is_time_lapse = len(dim_labels) > 1 and axes.get_role(dim_labels[0]) == "t"
    keeps_frames = all((array.level.factors or [1])[0] == 1 for array in arrays)
    if not (is_time_lapse and keeps_frames and tensor.data_paths and len(block_lengths) == 1):
        return tensor
    length, expiry_time = tensor.shape[0], math.inf
    if any(array.level.shape[0] != length for array in arrays):
        # A writer resizes one level after another.
        expiry_time = max(map(os.path.getmtime, tensor.header_files)) + _RESIZE_TIMEOUT
        if time.time() > expiry_time or None in (array.level.factors for array in arrays):
            return tensor
        arrays = [store.resize_array(array, length) for array in arrays]
        tensor = store.build_tensor(field, dim_labels, node, arrays, metadata)
    return replace(tensor, frames=ZarrFrames(arrays, expiry_time))
