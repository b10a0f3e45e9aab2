"""Read the chunks of one Zarr array, which tensorstore opens only when it is first needed."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import tensorstore as ts

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.formats.io import blocks as block_io
from napari_biotensor.formats.io.raw import make_truncation_error
from napari_biotensor.formats.model import StoredBlocks, StoredLevel
from napari_biotensor.formats.readers.zarr.encoding import find_block_encoding
from napari_biotensor.formats.readers.zarr.remote import MISSING_STAMP, RemoteZarrFiles
from napari_biotensor.protocol.chunks.encoded import MAX_BLOCK_BYTES
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

# From this size of a chunk, the copies that tensorstore makes cost more than reading it here.
_MIN_DIRECT_READ_BYTES = 2**20


@dataclass(frozen=True)
class ArrayFormat:
    """What an array's metadata document implies. The fields of a plate share a few of these."""

    shape: Shape
    dtype: np.dtype[Any]
    dimension_names: tuple[str, ...]
    chunk_shape: Shape
    # The shape that one file stores: a shard, or a chunk if the array is not sharded.
    file_shape: Shape
    # The start of a chunk's key, and the separator between its indices.
    key_prefix: str
    key_separator: str
    # None unless a client can decode the chunk files.
    encoding: BlockEncoding | None

    @classmethod
    def from_array(cls, array: ts.TensorStore, document: Metadata) -> "ArrayFormat":
        dtype = np.dtype(array.dtype.numpy_dtype)
        return cls(
            tuple(array.shape),
            dtype,
            tuple(array.domain.labels),
            _normalize_chunk_shape(array.chunk_layout.read_chunk.shape),
            _normalize_chunk_shape(array.chunk_layout.write_chunk.shape),
            *_get_chunk_key_encoding(document),
            find_block_encoding(document, dtype, array.fill_value),
        )

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * self.dtype.itemsize

    @cached_property
    def block_shape(self) -> Shape:
        return grid.clip_chunk_shape(self.chunk_shape, self.shape)


@dataclass
class ChunkFiles:
    """The files of an array, whose paths or remote keys start with `prefix`."""

    format: ArrayFormat
    prefix: str
    open_array: Callable[[], ts.TensorStore]
    remote_files: RemoteZarrFiles | None
    # Raises if a remote array has been deleted, after which it would read as fill values.
    check_exists: Callable[[], None]

    def build_level(
        self, factors: tuple[float, ...] | None, origin: tuple[float, ...] | None
    ) -> StoredLevel:
        shape, block_shape = self.format.shape, self.format.block_shape
        blocks = self._build_blocks()
        return StoredLevel(
            shape, block_shape, self._read_box, self.list_files, factors, blocks, origin
        )

    def list_files(self, box: Box) -> list[str]:
        indices = product(*grid.get_chunk_ranges(box, self.format.file_shape))
        return list(map(self.get_file, indices))

    def get_file(self, index: Sequence[int]) -> str:
        """Return the file at `index` in the grid of files."""
        separator = self.format.key_separator
        key = self.format.key_prefix + separator.join(map(str, index))
        return self.prefix + (key.removesuffix(separator) or "0")

    @cached_property
    def _array(self) -> ts.TensorStore:
        return self.open_array()

    def _build_blocks(self) -> StoredBlocks | None:
        encoding = self.format.encoding
        if encoding is None or self.format.chunk_bytes > MAX_BLOCK_BYTES:
            return None
        return StoredBlocks(self.format.chunk_shape, encoding, self._read_blocks)

    def _read_box(self, box: Box) -> Pixels:
        array_format, remote_files = self.format, self.remote_files
        # For a remote store, one request then returns both a chunk and its stamp. An array of a
        # few chunks is read before tensorstore would have opened it.
        if (blocks := self._build_blocks()) and (
            remote_files
            or array_format.chunk_bytes >= _MIN_DIRECT_READ_BYTES
            or len(self.list_files(box)) == 1
        ):
            return block_io.read_box(blocks, array_format.shape, array_format.dtype, box)
        if remote_files is None:
            return self._array[box].read().result()
        keys = self.list_files(box)
        remote_files.refresh_chunks(keys)
        if remote_files.denies_missing_keys:
            stamps = remote_files.get_stamps(keys)
            pixels = _read_existing_files(self._array, box, array_format.file_shape, stamps)
        else:
            pixels = self._array[box].read().result()
        if (pixels[..., :1] == (self._array.fill_value or 0)).any():
            self.check_exists()
        return pixels

    def _read_blocks(self, boxes: Sequence[Box]) -> list[bytes]:
        """Return the content of each box's file; empty if it does not exist."""
        files = [file for box in boxes for file in self.list_files(box)]
        if self.remote_files:
            contents = self.remote_files.read_chunks(files)
            if None in contents:
                self.check_exists()
        else:
            contents = list(map(read_local_file, files))
        if b"" in contents:
            raise make_truncation_error(files[contents.index(b"")])
        return [content or b"" for content in contents]


def _read_existing_files(
    array: ts.TensorStore, box: Box, file_shape: Shape, stamps: Sequence[bytes]
) -> Pixels:
    """Read `box` without requesting the missing files. `stamps` has an entry for each file."""
    pixels = np.full(grid.get_box_shape(box), array.fill_value or 0, array.dtype.numpy_dtype)
    reads = [
        (overlap, array[overlap].read())
        for (_, overlap), stamp in zip(grid.iter_tiles(box, file_shape), stamps, strict=True)
        if stamp != MISSING_STAMP
    ]
    for overlap, read in reads:
        pixels[grid.to_relative_box(overlap, grid.get_box_start(box))] = read.result()
    return pixels


def read_local_file(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def _normalize_chunk_shape(shape: Iterable[int | None] | None) -> tuple[int, ...]:
    """Replace the unspecified sizes in a tensorstore chunk shape with 1."""
    return tuple(size or 1 for size in shape or ())


def _get_chunk_key_encoding(document: Metadata) -> tuple[str, str]:
    """Return the start of a chunk key, and the separator between its indices."""
    separator = get_nested(document, "chunk_key_encoding", "configuration", "separator")
    if get_nested(document, "chunk_key_encoding", "name") == "default":
        return f"c{separator or '/'}", separator or "/"
    return "", separator or document.get("dimension_separator") or "."
