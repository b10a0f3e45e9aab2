"""The table of DoAction calls, and the handlers that report status."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import extensions
from napari_biotensor.protocol.chunks.plain import FLIGHT_PROTOCOL
from napari_biotensor.server.catalog.service import CatalogService
from napari_biotensor.server.chunks.reader import ChunkReader
from napari_biotensor.server.discovery.watcher import RootWatcher
from napari_biotensor.server.storage.annotations import AnnotationStore

_DEFAULT_CHILD_LIMIT = 2000
_MAX_CHILD_LIMIT = 100_000


@dataclass(frozen=True)
class ActionRequest:
    """The body of a DoAction call, and whether its caller is on loopback."""

    body: bytes
    is_local: bool


class ActionDefinition(NamedTuple):
    """An action's handler, and its description in the reply to ListActions."""

    handler: Callable[[ActionRequest], Iterator[bytes]]
    description: str


class StatusHandlers:
    """The read-only actions, by wire name in `actions`."""

    def __init__(
        self,
        catalog: CatalogService,
        watcher: RootWatcher,
        annotations: AnnotationStore,
        chunks: ChunkReader,
        *,
        writable: bool,
    ) -> None:
        self._catalog = catalog
        self._watcher = watcher
        self._annotations = annotations
        self._chunks = chunks
        self._writable = writable
        self._start_time = time.monotonic()
        self.actions = {
            "health": ActionDefinition(self._report_health, "Report status and extensions."),
            "catalog_children": ActionDefinition(
                self._list_children, "List the subdirectories and sources of a directory."
            ),
            "chunk_locate": ActionDefinition(
                self._locate_chunk, "Report that a chunk is not available as a file."
            ),
            "cache_stats": ActionDefinition(
                self._report_cache_statistics, "Report the size of the computed chunk cache."
            ),
        }

    def _report_health(self, request: ActionRequest) -> Iterator[bytes]:
        health = {
            "status": "SERVING",
            "protocol": FLIGHT_PROTOCOL,
            "ticket_stubs": True,
            "extensions": extensions.ALL,
            "source_count": self._catalog.tables.source_count,
            "uptime_seconds": int(time.monotonic() - self._start_time),
            "registration_pending": 0,
            "metadata_db_enabled": True,
            "writable": self._writable,
            "full_scan_in_progress": not self._watcher.first_scan_done.is_set(),
            "last_full_scan_finished_at": self._watcher.first_scan_ended_at,
            "annotations_persisted": True,
            "catalog_persisted": True,
            "catalog_generation": self._catalog.tables.generation,
            "annotation_generation": self._annotations.generation,
        }
        yield json.dumps(health).encode()

    def _list_children(self, request: ActionRequest) -> Iterator[bytes]:
        try:
            arguments = json.loads(request.body or b"{}")
            key, limit = arguments.get("key", ""), arguments.get("limit", _DEFAULT_CHILD_LIMIT)
        except (ValueError, AttributeError, RecursionError):
            key = limit = None
        if not isinstance(key, str) or type(limit) is not int or limit < 1:
            raise InvalidRequestError(
                'catalog_children expects a JSON object with a string "key" and a positive "limit".'
            )
        yield json.dumps(self._catalog.list_children(key, min(limit, _MAX_CHILD_LIMIT))).encode()

    def _locate_chunk(self, request: ActionRequest) -> Iterator[bytes]:
        yield json.dumps({"available": False}).encode()

    def _report_cache_statistics(self, request: ActionRequest) -> Iterator[bytes]:
        yield json.dumps(self._chunks.get_cache_statistics()).encode()
