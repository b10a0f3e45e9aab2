"""The actions that add, remove and resolve sources."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import wait

import pyarrow as pa

from napari_biotensor.formats.error_translation import get_display_name
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.locations import get_public_location, is_store_url
from napari_biotensor.server.catalog.service import CatalogService
from napari_biotensor.server.catalog.tables import SCHEMAS
from napari_biotensor.server.discovery import records, roots
from napari_biotensor.server.discovery.source_registry import SourceRegistry
from napari_biotensor.server.discovery.watcher import RootWatcher
from napari_biotensor.server.flight.actions import ActionDefinition, ActionRequest
from napari_biotensor.server.identity.database import ImageDatabase
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.server.tensors.open_sources import OpenSources
from napari_biotensor.system.thread_pool import DaemonThreadPool

# A caller can cancel a streaming action only between two messages.
_HEARTBEAT_INTERVAL = 0.25
# Up to this many added sources, each has a progress message.
_UNTHROTTLED_SOURCE_COUNT = 100
_MAX_CONCURRENT_RESOLVES = 4
_RESOLVED_COLUMNS = ["source_id", "source_url", "source_type", "is_resolved", "tensors"]


class SourceHandlers:
    """The source actions, by wire name in `actions`."""

    def __init__(
        self,
        sources: SourceRegistry,
        open_sources: OpenSources,
        watcher: RootWatcher,
        catalog: CatalogService,
        images: ImageDatabase,
        settings: ServerSettings,
    ) -> None:
        self._sources = sources
        self._open_sources = open_sources
        self._watcher = watcher
        self._catalog = catalog
        self._images = images
        self._settings = settings
        self._resolve_pool = DaemonThreadPool("resolve", _MAX_CONCURRENT_RESOLVES)
        self.actions = {
            "add_source": ActionDefinition(self._add_source, "Scan and serve a server-side path."),
            "remove_source": ActionDefinition(
                self._remove_source, "Stop serving an added path, without modifying its files."
            ),
            "resolve": ActionDefinition(
                self._resolve_source, "Download a cloud placeholder, or retry a failed source."
            ),
        }
        if settings.is_personal:
            self.actions["locate_source"] = ActionDefinition(
                self._locate_source, "Report the path or URL at which a source was last seen."
            )

    def close(self) -> None:
        self._resolve_pool.shutdown(cancel_futures=True)

    def _add_source(self, request: ActionRequest) -> Iterator[bytes]:
        path = wire_pb2.AddSourceRequest.FromString(request.body).url
        allow_new_root = request.is_local and self._settings.allow_add
        result = wire_pb2.AddSourceResult()
        last_report_time = 0.0
        if self._settings.is_personal and is_store_url(path):
            changes = self._watcher.add_store(path)
        else:
            changes = self._watcher.add_path(path, allow_new_root=allow_new_root)
        for change, source in changes:
            record = source.record
            path_text = roots.format_path(get_public_location(record.path))
            if change == "removed":
                result.removed.append(source.source_id)
            elif record.unresolved_reason == records.FAILED:
                result.failed.add(path=path_text, reason=record.unresolved_error)
            elif change == "added":
                result.added.append(source.source_id)
            else:
                result.already_present.append(source.source_id)
                result.refreshed.append(source.source_id)
            is_heartbeat_due = time.monotonic() - last_report_time > _HEARTBEAT_INTERVAL
            if is_heartbeat_due or len(result.added) < _UNTHROTTLED_SOURCE_COUNT:
                last_report_time = time.monotonic()
                progress = wire_pb2.AddSourceProgress(
                    added_count=len(result.added), current_path=path_text
                )
                yield wire_pb2.AddSourceStreamMessage(progress=progress).SerializeToString()
        yield wire_pb2.AddSourceStreamMessage(result=result).SerializeToString()

    def _locate_source(self, request: ActionRequest) -> Iterator[bytes]:
        image = self._images.find_image(request.body.decode(errors="replace"))
        yield os.fsencode(image.location if image else "")

    def _remove_source(self, request: ActionRequest) -> Iterator[bytes]:
        root_url = wire_pb2.RemoveSourceRequest.FromString(request.body).root_url
        removed_ids = [source.source_id for source in self._watcher.remove_root(root_url)]
        yield wire_pb2.RemoveSourceResult(removed=removed_ids).SerializeToString()

    def _resolve_source(self, request: ActionRequest) -> Iterator[bytes]:
        source_id = request.body.decode(errors="replace")
        source = self._sources.get_source(source_id)
        start_time = time.monotonic()
        # The download continues if the caller disconnects.
        future = self._resolve_pool.submit(self._open_sources.resolve_source, source_id)
        while source and wait([future], _HEARTBEAT_INTERVAL).not_done:
            path = source.record.path
            progress = wire_pb2.ResolveProgress(
                elapsed_seconds=time.monotonic() - start_time,
                target_name=roots.format_path(get_display_name(path)),
                target_bytes=os.path.getsize(path) if os.path.isfile(path) else 0,
            )
            yield wire_pb2.ResolveStreamMessage(progress=progress).SerializeToString()
        future.result()
        row = self._catalog.build_source_row(source_id)
        table = pa.Table.from_pylist([row], SCHEMAS["sources"]).select(_RESOLVED_COLUMNS)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        source_row = sink.getvalue().to_pybytes()
        yield wire_pb2.ResolveStreamMessage(source_row=source_row).SerializeToString()
