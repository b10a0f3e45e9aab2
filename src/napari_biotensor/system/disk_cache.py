"""A least-recently-used cache of byte strings in a directory. It is safe to delete at any time.

Processes share it without locks. An entry is written under a temporary name and then renamed, and
ends with a CRC-32, so a kill or a crash leaves nothing that reads as valid.
"""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

import numpy as np

from napari_biotensor.core.checksum import compute_checksum

_CHECKSUM_BYTES = 4
# The usage file has one byte for each block of this size that the entries occupy. Appending is
# atomic, so all processes keep the total up to date without listing the entries.
_USAGE_FILE_NAME = "usage"
_BLOCK_BYTES = 4096
# The cache leaves this much of the disk free, or a tenth of a smaller disk.
_RESERVED_BYTES = 5 * 2**30
# Eviction frees more than is necessary, because it has to list all entries.
_RETAINED_FRACTION = 0.9
# In the year 2001, which every file system can store.
_EXPENDABLE_TIME = 10**9


class DiskCache:
    """Entries of at most `max_bytes` in total. `group` and `key` are identified by their repr.

    All errors of the file system are ignored.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self._usage_path = directory / _USAGE_FILE_NAME
        self._eviction_lock = Lock()

    def has_entry(self, group: object, key: object) -> bool:
        return self.max_bytes > 0 and os.path.exists(self._get_path(group, key))

    def load_entry(self, group: object, key: object) -> memoryview | None:
        """Return the content of an entry, or None if it is missing or corrupt."""
        if not self.max_bytes:
            return None
        path = self._get_path(group, key)
        try:
            content = memoryview(Path(path).read_bytes())
            os.utime(path)
        except OSError:
            return None
        data = content[:-_CHECKSUM_BYTES]
        return data if content[-_CHECKSUM_BYTES:] == _encode_checksum(path, data) else None

    def store_entry(
        self,
        group: object,
        key: object,
        parts: Sequence[bytes | memoryview],
        *,
        is_expendable: bool = False,
    ) -> None:
        """Store the concatenated `parts` if there is space. Call `evict_entries` afterwards.

        An entry that `is_expendable` is evicted before all others, unless it is loaded first.
        """
        path, data = self._get_path(group, key), b"".join(parts)
        temporary_path = f"{path}.{secrets.token_hex(4)}"
        if len(data) > self.max_bytes:
            return
        with suppress(OSError):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if len(data) > self._get_capacity(self.get_used_bytes()):
                return
            Path(path).parent.mkdir(mode=0o700, exist_ok=True)
            with open(self._usage_path, "ab", opener=_open_private) as file:
                file.write(bytes(_count_blocks(len(data) + _CHECKSUM_BYTES)))
            with open(temporary_path, "wb", opener=_open_private) as file:
                file.writelines([data, _encode_checksum(path, data)])
            if is_expendable:
                os.utime(temporary_path, (_EXPENDABLE_TIME, _EXPENDABLE_TIME))
            os.replace(temporary_path, path)

    def evict_entries(self) -> None:
        """Delete the least recently used entries, if the cache is too large or the disk full."""
        if self._eviction_lock.acquire(blocking=False):
            try:
                with suppress(OSError):
                    used_bytes = self.get_used_bytes()
                    if used_bytes > (capacity := self._get_capacity(used_bytes)):
                        self._shrink_to(capacity * _RETAINED_FRACTION)
            finally:
                self._eviction_lock.release()

    def clear(self, group: object = None) -> None:
        """Delete the entries of `group`, or all entries."""
        if group is not None:
            shutil.rmtree(self._get_group_directory(group), ignore_errors=True)
        with suppress(FileNotFoundError):
            self._shrink_to(0 if group is None else float("inf"))

    def get_used_bytes(self) -> int:
        try:
            return os.stat(self._usage_path).st_size * _BLOCK_BYTES
        except OSError:
            return 0

    def _get_capacity(self, used_bytes: int) -> int:
        disk = shutil.disk_usage(self.directory)
        spare_bytes = disk.free - min(_RESERVED_BYTES, disk.total // 10)
        return max(0, min(self.max_bytes, used_bytes + spare_bytes))

    def _shrink_to(self, max_bytes: float) -> None:
        """Keep the newest entries that fit in `max_bytes`, and correct the usage file."""
        initial_bytes = self.get_used_bytes()
        listed_bytes = retained_bytes = 0
        for _, nbytes, path in sorted(self._iter_entries(), reverse=True):
            listed_bytes += nbytes
            if listed_bytes <= max_bytes:
                retained_bytes += nbytes
            else:
                with suppress(OSError):  # Another process has deleted it, or is reading it.
                    os.unlink(path)
        added_bytes = max(0, self.get_used_bytes() - initial_bytes)
        with open(self._usage_path, "ab", opener=_open_private) as file:
            file.truncate((retained_bytes + added_bytes) // _BLOCK_BYTES)

    def _iter_entries(self) -> Iterator[tuple[int, int, str]]:
        """Yield the time of last use, the occupied bytes and the path of each file."""
        for directory, _, names in os.walk(self.directory):
            for path in (os.path.join(directory, n) for n in names if n != _USAGE_FILE_NAME):
                with suppress(FileNotFoundError):
                    stat = os.stat(path)
                    yield stat.st_mtime_ns, _count_blocks(stat.st_size) * _BLOCK_BYTES, path

    def _get_group_directory(self, group: object) -> str:
        return os.path.join(self.directory, _hash_key(group))

    def _get_path(self, group: object, key: object) -> str:
        return os.path.join(self._get_group_directory(group), _hash_key(key))


def _hash_key(key: object) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()


def _count_blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_BYTES)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _encode_checksum(path: str, data: bytes | memoryview) -> bytes:
    """Return the checksum of an entry. It depends on the name, so a misplaced file is invalid."""
    checksum = compute_checksum(np.frombuffer(data, np.uint8)) ^ int(path[-8:], 16)
    return checksum.to_bytes(_CHECKSUM_BYTES)
