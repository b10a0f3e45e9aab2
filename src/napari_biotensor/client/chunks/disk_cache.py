"""The disk cache of encoded chunks from remote servers, and its settings."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.core.grid import Index
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.chunks.encoded import EncodedChunk
from napari_biotensor.protocol.links import Link
from napari_biotensor.protocol.wire_pb2 import ChunkHeader
from napari_biotensor.system.directories import get_cache_directory, get_data_directory
from napari_biotensor.system.disk_cache import DiskCache
from napari_biotensor.system.json_files import read_json_record, write_json_record

MAX_CACHE_GIB = 100_000
_SETTINGS_FORMAT = 1
_HEADER_SIZE_BYTES = 4


@dataclass(frozen=True)
class DiskCacheSettings:
    """The user's settings, which apply to napari, scripts and the command line."""

    is_enabled: bool = True
    max_gib: float = 10.0

    def __post_init__(self) -> None:
        if not 0 < self.max_gib <= MAX_CACHE_GIB:
            raise InvalidRequestError(
                f"The cache's size must be above 0 and at most {MAX_CACHE_GIB:,} GiB; "
                f"got {self.max_gib}."
            )


def read_cache_settings() -> DiskCacheSettings:
    """Return the stored settings. A file that cannot be read may have disabled the cache."""

    def parse_record(fields: dict[str, Any]) -> DiskCacheSettings:
        return DiskCacheSettings(bool(fields["enabled"]), fields["max_gib"])

    try:
        return read_json_record(_get_settings_path(), _SETTINGS_FORMAT, parse_record)
    except FileNotFoundError:
        return DiskCacheSettings()
    except (OSError, ValueError):
        return DiskCacheSettings(is_enabled=False)


def write_cache_settings(settings: DiskCacheSettings) -> None:
    """Store `settings`, and delete the chunks that they no longer allow."""
    fields = {"enabled": settings.is_enabled, "max_gib": settings.max_gib}
    write_json_record(_get_settings_path(), _SETTINGS_FORMAT, fields)
    open_disk_cache().evict_entries()


def open_disk_cache() -> DiskCache:
    """Return the cache with its current size limit, which is 0 if it is disabled."""
    settings = read_cache_settings()
    max_bytes = math.ceil(settings.max_gib * 2**30) if settings.is_enabled else 0
    return DiskCache(get_cache_directory() / "chunks-1", max_bytes)


def format_cache_usage() -> str:
    """Return a sentence with the size and the location of the cache."""
    cache = open_disk_cache()
    return f"The cache holds {format_bytes(cache.get_used_bytes())} in {cache.directory}."


def clear_server_chunks(link: Link) -> None:
    """Delete the chunks that came from the server of `link`."""
    open_disk_cache().clear(link.address)


class LevelDiskCache:
    """The chunks of one grid on disk. `level_key` identifies the grid on the server `link`."""

    def __init__(self, link: Link, level_key: object) -> None:
        self._group = link.address
        self._level_key = repr(level_key)
        self._cache = open_disk_cache()

    def reload_settings(self) -> None:
        cache = open_disk_cache()
        if (cache.directory, cache.max_bytes) != (self._cache.directory, self._cache.max_bytes):
            self._cache = cache

    def has_chunk(self, index: Index) -> bool:
        return self._cache.has_entry(self._group, (self._level_key, index))

    def load_chunk(self, index: Index) -> EncodedChunk | None:
        entry = self._cache.load_entry(self._group, (self._level_key, index))
        if entry is None:
            return None
        header_end = _HEADER_SIZE_BYTES + int.from_bytes(entry[:_HEADER_SIZE_BYTES])
        header = ChunkHeader.FromString(bytes(entry[_HEADER_SIZE_BYTES:header_end]))
        return EncodedChunk(header, np.frombuffer(entry[header_end:], np.uint8))

    def store_chunk(self, index: Index, chunk: EncodedChunk, *, is_expendable: bool) -> None:
        header = chunk.header.SerializeToString()
        parts: list[bytes | memoryview] = [
            len(header).to_bytes(_HEADER_SIZE_BYTES),
            header,
            chunk.payload.data,
        ]
        self._cache.store_entry(
            self._group, (self._level_key, index), parts, is_expendable=is_expendable
        )

    def evict_chunks(self) -> None:
        self._cache.evict_entries()


def _get_settings_path() -> Path:
    return get_data_directory() / "disk-cache.json"
