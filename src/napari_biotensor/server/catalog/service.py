"""The catalog of the scanned sources, uploads and annotations."""

import time
from collections.abc import Collection, Iterator
from datetime import datetime
from threading import Event, RLock
from typing import Any, NamedTuple

import pyarrow as pa

from napari_biotensor.protocol import source_urls
from napari_biotensor.protocol.array_ids import SCRATCH_SOURCE_ID, get_source_id
from napari_biotensor.server.catalog.roi_tables import ListedTensor, iter_roi_rows, iter_set_rows
from napari_biotensor.server.catalog.tables import CatalogTables, TableRow
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.label_versions import list_versions
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors import plate_labels
from napari_biotensor.server.workers.pool import WorkerPool

# Within this time after start-up, a listing waits for the first scan, so that a small directory
# is never listed in part.
_STARTUP_WAIT_SECONDS = 1.0


class _DecodeTotals(NamedTuple):
    byte_count: int = 0
    seconds: float = 0.0
    sample_count: int = 0
    updated_at: float = 0.0


class CatalogService:
    """Builds the catalog's rows from the other services, and answers queries and listings."""

    def __init__(
        self,
        sources: SourceRegistry,
        uploads: UploadStore,
        annotations: AnnotationStore,
        workers: WorkerPool,
        first_scan_done: Event,
        *,
        writable: bool,
    ) -> None:
        self.tables = CatalogTables(workers)
        self._sources = sources
        self._uploads = uploads
        self._annotations = annotations
        self._first_scan_done = first_scan_done
        self._writable = writable
        self._lock = RLock()
        self._decode_totals: dict[str, _DecodeTotals] = {}
        self._sources_with_rois: dict[str, RegisteredSource] = {}
        self._startup_deadline = time.monotonic() + _STARTUP_WAIT_SECONDS
        self.update_source(SCRATCH_SOURCE_ID)

    def update_source(self, source_id: str) -> None:
        """Add, replace or remove the row of a source that has changed."""
        with self._lock:
            self.tables.put_source(source_id, self.build_source_row(source_id))
            source = self._sources.get_source(source_id)
            if source and any("roi_counts" in entry for entry in source.record.tensors):
                self._sources_with_rois[source_id] = source
            else:
                self._sources_with_rois.pop(source_id, None)

    def record_decode_rate(self, array_id: str, byte_count: int, seconds: float) -> None:
        """Add a sample to the table `decode_rates`."""
        # Not locked: a sample that is lost in a race does not matter.
        totals = self._decode_totals.get(array_id, _DecodeTotals())
        self._decode_totals[array_id] = _DecodeTotals(
            totals.byte_count + byte_count,
            totals.seconds + seconds,
            totals.sample_count + 1,
            time.time(),
        )

    def run_query(self, sql: str) -> pa.Table:
        """Validate and run a client's SELECT statement."""
        self._prepare_listing()
        return self.tables.run_query(sql, self._refresh_volatile_tables)

    def list_children(self, key: str, limit: int) -> dict[str, Any]:
        """Return the reply to `catalog_children` for the directory `key`."""
        self._prepare_listing()
        return self.tables.list_children(key, limit)

    def build_source_row(self, source_id: str) -> TableRow | None:
        """Return the row of the table `sources`, or None if the source is not listed."""
        ready_uploads = self._uploads.list_ready_uploads(source_id)
        upload_entries = [upload.catalog_entry for upload in ready_uploads]
        if source := self._sources.get_source(source_id):
            record, file_entries = source.record, source.list_catalog_tensors()
            return {
                "source_id": source_id,
                "source_url": source.url,
                "source_type": record.source_type,
                "indexed_at": datetime.fromtimestamp(record.indexed_at),
                "metadata_json": record.metadata_json,
                "is_resolved": record.unresolved_reason is None,
                "unresolved_reason": record.unresolved_reason,
                "unresolved_error": record.unresolved_error,
                "tensors": file_entries + upload_entries,
                "display_name": record.display_name or None,
                "virtual_tensors": source.list_catalog_tensors(is_virtual=True)
                + plate_labels.list_catalog_entries(source, ready_uploads),
                "file_bytes": record.file_bytes,
                "image_names": [tensor["name"] for tensor in record.file_tensors],
                "pixel_sizes": [tensor["pixel_size"] for tensor in record.file_tensors],
                "label_versions": list_versions(
                    ready_uploads, (e["array_id"] for e in file_entries)
                )
                if ready_uploads
                else None,
            }
        is_scratch = source_id == SCRATCH_SOURCE_ID
        if not (is_scratch and (self._writable or self._uploads.list_uploads(source_id))):
            return None
        return {
            "source_id": source_id,
            "source_url": source_urls.SCRATCH_URL,
            "source_type": SCRATCH_SOURCE_ID,
            "indexed_at": datetime.now(),
            "is_resolved": True,
            "tensors": upload_entries,
            "label_versions": list_versions(ready_uploads, ()),
        }

    def list_annotated_tensors(self) -> list[ListedTensor]:
        """Return the served tensors that have stored or copied annotations."""
        return [
            ListedTensor(storage_id, array_id, source_url)
            for storage_id in self._annotations.list_array_ids()
            if (array_id := self._uploads.scope.to_array_id(storage_id))
            and (source_url := self._find_url(array_id))
        ]

    def _prepare_listing(self) -> None:
        self._first_scan_done.wait(max(0, self._startup_deadline - time.monotonic()))
        self._uploads.refresh_state()

    def _refresh_volatile_tables(self, table_names: Collection[str]) -> None:
        """Fill those of the frequently changing tables that a query reads."""
        if "uploads" in table_names:
            rows = self._uploads.iter_catalog_rows(lambda array_id: bool(self._find_url(array_id)))
            self.tables.replace_rows("uploads", rows)
        if "decode_rates" in table_names:
            self.tables.replace_rows("decode_rates", self._iter_decode_rate_rows())
        if not {"rois", "roi_sets"}.intersection(table_names):
            return
        store, tensors = self._annotations, self.list_annotated_tensors()
        # A change to a source matters to `rois` only if that source is annotated.
        version = repr((store.generation, store.copied.signature, tensors))
        if "rois" in table_names:
            self.tables.replace_rows("rois", iter_roi_rows(store, tensors), version)
        if "roi_sets" in table_names:
            sources = list(self._sources_with_rois.values())
            version += repr([(source.source_id, source.record.indexed_at) for source in sources])
            self.tables.replace_rows("roi_sets", iter_set_rows(store, tensors, sources), version)

    def _find_url(self, array_id: str) -> str | None:
        """Return the URL of the source of `array_id`, or None if it is not served."""
        source_id = get_source_id(array_id)
        if source := self._sources.get_source(source_id):
            return source.url
        return source_urls.SCRATCH_URL if source_id == SCRATCH_SOURCE_ID else None

    def _iter_decode_rate_rows(self) -> Iterator[TableRow]:
        for array_id, totals in list(self._decode_totals.items()):
            yield {
                "array_id": array_id,
                "mbps": totals.byte_count / 1e6 / totals.seconds,
                "samples": totals.sample_count,
                "updated_at": datetime.fromtimestamp(totals.updated_at),
            }
