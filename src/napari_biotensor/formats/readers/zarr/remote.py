"""Read the files of a store at a URL, and track their changes by ETag or else by content."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import tensorstore as ts
from cachetools import LRUCache

from napari_biotensor.errors import ReadError

_MAX_TRACKED_FILES = 2**16
MISSING_STAMP = b"-"
# tensorstore starts an error message with the name of its status code. This one is HTTP 403.
_PERMISSION_DENIED = "PERMISSION_DENIED"


class _FileRecord(NamedTuple):
    stamp: bytes
    # The start of the last request that returned `stamp`.
    request_time_ns: int


class RemoteZarrFiles:
    """The `RemoteFiles` of a key-value store.

    Each request for chunks also checks the chunk that was requested before, so that a rewritten
    store is noticed even if a client has cached every chunk that it has read.

    S3 answers 403 for a missing key unless the caller may list the bucket. A denied file counts
    as missing only if the host also denies a random key, and afterwards still serves a file that
    it has served before. Expired credentials therefore never read as fill values.
    """

    def __init__(self, kvstore: ts.KvStore) -> None:
        self.change_time_ns = 0
        self.denies_missing_keys = False
        self._readable_key: str | None = None
        self._kvstore = kvstore
        self._records: LRUCache[str, _FileRecord] = LRUCache(_MAX_TRACKED_FILES)
        self._lock = Lock()
        self._has_etags = True
        self._previous_chunk_key: str | None = None

    def read_file(self, key: str) -> bytes | None:
        """Return the content of a metadata file, or None if it does not exist."""
        return self._request_files([key], [])[0]

    def read_chunks(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the content of each chunk file, or None if it does not exist."""
        return self._request_files(keys, self._swap_previous_chunk(keys))

    def refresh_metadata(self, keys: Sequence[str]) -> None:
        self._request_files([], keys)

    def refresh_chunks(self, keys: Sequence[str]) -> None:
        self._request_files([], [*keys, *self._swap_previous_chunk(keys)])

    def get_stamps(self, keys: Sequence[str]) -> list[bytes]:
        with self._lock:
            records = [self._records.get(key) for key in keys]
        # A file that is no longer tracked gets a stamp that matches nothing.
        return [record.stamp if record else b"%d" % time.time_ns() for record in records]

    def _swap_previous_chunk(self, keys: Sequence[str]) -> list[str]:
        previous_key = self._previous_chunk_key
        self._previous_chunk_key = keys[-1] if keys else previous_key
        return [previous_key] if previous_key and previous_key not in keys else []

    def _request_files(
        self, read_keys: Sequence[str], checked_keys: Sequence[str]
    ) -> list[bytes | None]:
        """Read `read_keys`, and record their stamps and those of `checked_keys`, concurrently."""
        request_time_ns = time.time_ns()
        # An empty range makes a HEAD request.
        checked_range = slice(0, 0) if self._has_etags else None
        byte_ranges = dict.fromkeys(checked_keys, checked_range) | dict.fromkeys(read_keys)
        futures = {
            key: self._kvstore.read(key, byte_range=span) for key, span in byte_ranges.items()
        }
        contents: dict[str, bytes | None] = dict.fromkeys(futures)
        denied_keys = []
        for key, future in futures.items():
            result = _get_permitted_result(future)
            if result is None:
                denied_keys.append(key)
                continue
            stamp = result.stamp.generation
            if result.state != "value":
                stamp = MISSING_STAMP
            elif len(stamp) <= 1:  # Without an ETag, the generation consists of a flag.
                self._has_etags = False
                result = self._kvstore.read(key).result() if byte_ranges[key] else result
                stamp = hashlib.blake2b(result.value, digest_size=16).digest()
            self._record_stamp(key, _FileRecord(stamp, request_time_ns))
            if result.state == "value":
                contents[key] = result.value
                self._readable_key = self._readable_key or key
        if denied_keys:
            self._verify_denial_means_missing()
        for key in denied_keys:
            self._record_stamp(key, _FileRecord(MISSING_STAMP, request_time_ns))
        return [contents[key] for key in read_keys]

    def _verify_denial_means_missing(self) -> None:
        def is_denied(key: str) -> bool:
            return _get_permitted_result(self._kvstore.read(key)) is None

        self.denies_missing_keys = self.denies_missing_keys or is_denied(secrets.token_hex(8))
        if not self.denies_missing_keys or (self._readable_key and is_denied(self._readable_key)):
            raise make_denial_error()

    def _record_stamp(self, key: str, record: _FileRecord) -> None:
        with self._lock:
            previous = self._records.get(key, record)
            self._records[key] = record
            if previous.stamp != record.stamp:
                self.change_time_ns = max(self.change_time_ns, previous.request_time_ns)


def make_denial_error() -> ReadError:
    return ReadError(
        "The store's host denies access (HTTP 403): check the address, and whether the "
        "credentials are missing or have expired.",
        "access_denied",
    )


def _get_permitted_result(
    future: "ts.Future[ts.KvStore.ReadResult]",
) -> ts.KvStore.ReadResult | None:
    """Return the result of a read, or None if the host has denied it."""
    try:
        return future.result()
    except ValueError as error:
        if str(error).startswith(_PERMISSION_DENIED):
            return None
        raise
