"""The composition root of the server's services."""

import time
from contextlib import suppress

from napari_biotensor.errors import UploadError
from napari_biotensor.formats.model import Tensor
from napari_biotensor.formats.registry import ZARR
from napari_biotensor.server import state_directories
from napari_biotensor.server.catalog.service import CatalogService
from napari_biotensor.server.chunks.reader import ChunkReader
from napari_biotensor.server.chunks.streamer import ChunkStreamer
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.scan_cache import ScanCache
from napari_biotensor.server.discovery.source_registry import SourceRegistry
from napari_biotensor.server.discovery.watcher import RootWatcher, WatcherTasks
from napari_biotensor.server.identity.database import ImageDatabase
from napari_biotensor.server.identity.personal_work import share_personal_work
from napari_biotensor.server.identity.unattached import UnattachedWorkService
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.layout_migration import migrate_work
from napari_biotensor.server.storage.stored_work import WorkBySource, group_work
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.storage.work_import import migrate_shared_work
from napari_biotensor.server.tensors.open_sources import OpenSources
from napari_biotensor.server.tensors.resolver import TensorResolver
from napari_biotensor.server.workers.pool import WorkerPool
from napari_biotensor.system.directories import get_cache_directory

# Seconds between two records of which annotated tensors are served, which `roi_prune` relies on.
_MARK_SEEN_INTERVAL = 3600


class ServerServices:
    """Creates, connects, starts and closes the services. Handlers receive those that they use."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._next_mark_seen_time = 0.0
        work_directory = state_directories.get_work_directory(settings.state_directory)
        self._is_personal = work_directory == state_directories.get_personal_directory()
        self.workers = WorkerPool()
        indexer, scan_cache = IsolatedIndexer(self.workers), ScanCache(get_cache_directory())
        self.images = images = ImageDatabase(work_directory)
        self.sources = sources = SourceRegistry(
            images, indexer, self._load_work, self._on_source_changed, self._migrate_work
        )
        self.watcher = RootWatcher(settings, sources, indexer, scan_cache)
        self.open_sources = OpenSources(sources, indexer, scan_cache, self.watcher.find_moved_files)
        self.annotations = annotations = AnnotationStore(work_directory)
        scope = state_directories.create_scratch_scope(settings.state_directory, settings.locations)
        self.uploads = uploads = UploadStore(
            work_directory, scope, annotations, self._on_source_changed
        )
        if work_directory == state_directories.get_shared_work_directory():
            migrate_shared_work(work_directory, uploads.database, annotations)
        self.unattached = UnattachedWorkService(
            sources, images, uploads, annotations, is_personal=self._is_personal
        )
        first_scan_done = self.watcher.first_scan_done
        self.tensors = TensorResolver(
            sources, self.open_sources, uploads, self.unattached.is_upload_visible, first_scan_done
        )
        self.catalog = CatalogService(
            sources, uploads, annotations, self.workers, first_scan_done, writable=settings.writable
        )
        self.chunks = ChunkStreamer(ChunkReader(self.catalog.record_decode_rate))
        uploads.refresh_state()
        self.watcher.start(
            WatcherTasks(
                self._on_first_scan,
                self.open_sources.preload_readers,
                self._on_watcher_tick,
                self.open_sources.scan_versions,
            )
        )

    def close(self) -> None:
        self.workers.close()
        self.chunks.close()
        self.watcher.stop()
        self.uploads.close()
        self.annotations.close()
        self.images.close()

    def _load_work(self) -> WorkBySource:
        return group_work(self.uploads.list_all_uploads(), self.annotations)

    def _migrate_work(self, image_id: str, image: Tensor) -> None:
        migrate_work(image_id, image, self.uploads, self.annotations)

    def _on_source_changed(self, source_id: str) -> None:
        source = self.sources.get_source(source_id)
        store_path = (
            source.record.path if source and source.record.format_name == ZARR.name else None
        )
        self.annotations.copied.update_source(source_id, store_path)
        self.catalog.update_source(source_id)

    def _on_first_scan(self) -> None:
        if not self._is_personal:
            share_personal_work(
                state_directories.get_personal_directory(),
                self.sources,
                self.uploads.database,
                self.annotations,
                should_copy=self._settings.copy_personal_work,
            )
            self.uploads.reload_uploads()

    def _on_watcher_tick(self) -> None:
        self.uploads.refresh_state()
        self.catalog.tables.flush_changes()
        if self.watcher.first_scan_done.is_set() and time.time() >= self._next_mark_seen_time:
            self._next_mark_seen_time = time.time() + _MARK_SEEN_INTERVAL
            with suppress(UploadError):  # The disk is full or read-only.
                tensors = self.catalog.list_annotated_tensors()
                self.annotations.mark_seen(tensor.storage_id for tensor in tensors)
