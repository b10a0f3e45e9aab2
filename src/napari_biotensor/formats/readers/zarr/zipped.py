"""Read a Zarr hierarchy in a ZIP archive, such as an .ozx file.

The arrays are read with zarr-python: tensorstore's ZIP driver hangs on a shard.
"""

import asyncio
import json
import math
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from zipfile import ZipFile

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.formats.io import blocks as block_io
from napari_biotensor.formats.io import raw, zip_archive
from napari_biotensor.formats.model import Dataset, PathCheck, StoredBlocks, StoredLevel, Tensor
from napari_biotensor.formats.readers.zarr.encoding import find_block_encoding
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.reader import read_store
from napari_biotensor.formats.readers.zarr.store import ZarrArray, ZarrStore, sort_names
from napari_biotensor.formats.registry import ZARR_METADATA_FILES
from napari_biotensor.protocol.chunks.encoded import MAX_BLOCK_BYTES


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the directory of the archive at `path`, and the metadata of the store in it."""
    return read_store(_ZippedStore(path), path)


class _ZippedStore(ZarrStore):
    """The hierarchy whose root is the archive's topmost Zarr node."""

    def __init__(self, path: str) -> None:
        self.accessed_paths = []
        self._directory = self._remote_files = None
        self._path, self._parse_json = path, cache(json.loads)
        with ZipFile(path) as archive:  # Of several entries with one name, the last is current.
            entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
        nodes = {
            posixpath.dirname(name)
            for name in entries
            if posixpath.basename(name) in ZARR_METADATA_FILES
        }
        prefix = posixpath.join(min(nodes, key=lambda node: (len(node), node), default=""), "")
        self._entries = {
            name.removeprefix(prefix): entry
            for name, entry in entries.items()
            if name.startswith(prefix)
        }
        self._child_names = defaultdict(list)
        for node in nodes:
            if node.startswith(prefix) and node:
                parent, name = posixpath.split(node.removeprefix(prefix))
                self._child_names[parent].append(name)

    def read_bytes(self, key: str) -> bytes | None:
        return self.read_span(key, slice(None))

    def read_span(self, key: str, span: slice) -> bytes | None:
        entry = self._entries.get(key)
        return zip_archive.read_member(self._path, entry, span) if entry else None

    def list_children(self, node: ZarrNode) -> list[str]:
        return sort_names(self._child_names.get(node.path, ()))

    def open_array(
        self,
        node: ZarrNode,
        factors: tuple[float, ...] | None = None,
        origin: tuple[float, ...] | None = None,
    ) -> ZarrArray:
        document = self._complete_document(node)
        array = zarr.Array.from_dict(StorePath(_ArchiveAdapter(self), node.path), dict(document))
        shape, dtype = array.shape, array.dtype
        block_shape = grid.clip_chunk_shape(array.chunks, shape)
        level = StoredLevel(
            shape, block_shape, lambda box: np.asarray(array[box]), factors=factors, origin=origin
        )

        def read_blocks(boxes: Sequence[Box]) -> list[bytes]:
            indices = (np.floor_divide(grid.get_box_start(box), array.chunks) for box in boxes)
            keys = (array.metadata.encode_chunk_key(tuple(index.tolist())) for index in indices)
            contents = [self.read_bytes(node.join_path(key)) for key in keys]
            if b"" in contents:
                raise raw.make_truncation_error(self._path)
            return [content or b"" for content in contents]

        encoding = find_block_encoding(node.document, dtype, array.fill_value)
        if encoding and shape and math.prod(array.chunks) * dtype.itemsize <= MAX_BLOCK_BYTES:
            blocks = StoredBlocks(array.chunks, encoding, read_blocks)
            read_box = partial(block_io.read_box, blocks, shape, dtype)
            level = replace(level, blocks=blocks, read_box=read_box)
        names = tuple(name or "" for name in node.document.get("dimension_names") or ())
        return ZarrArray(node, level, dtype, names)

    def build_tensor(
        self,
        field: str,
        dim_labels: tuple[str, ...],
        node: ZarrNode,
        arrays: Sequence[ZarrArray],
        metadata: Metadata,
    ) -> Tensor:
        levels = tuple(array.level for array in arrays)
        return Tensor(field, dim_labels, arrays[0].dtype, levels, (self._path,), metadata=metadata)

    def _has_nested_chunks(self, node: ZarrNode) -> bool:
        return node.path in self._numbered_directory_parents

    @cached_property
    def _numbered_directory_parents(self) -> set[str]:
        """The paths that have a subdirectory whose name is a number."""
        directories = {posixpath.dirname(name) for name in self._entries}
        return {
            "/".join(components[:index])
            for components in (directory.split("/") for directory in directories)
            for index, name in enumerate(components)
            if name.isdigit()
        }


class _ArchiveAdapter(MemoryStore):
    """A zarr-python store that reads from `archive`, and only the requested part of a shard."""

    def __init__(self, archive: _ZippedStore) -> None:
        super().__init__(read_only=True)
        self._archive = archive

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        span = slice(None)
        if isinstance(byte_range, RangeByteRequest):
            span = slice(byte_range.start, byte_range.end)
        elif isinstance(byte_range, OffsetByteRequest):
            span = slice(byte_range.offset, None)
        elif byte_range:
            span = slice(-byte_range.suffix, None)
        content = await asyncio.to_thread(self._archive.read_span, key, span)
        return (
            None
            if content is None
            else (prototype or default_buffer_prototype()).buffer.from_bytes(content)
        )
