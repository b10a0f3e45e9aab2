"""Resolution of an array id to a scanned or uploaded tensor."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, filterfalse, islice
from threading import Event

from napari_biotensor.errors import BiotensorError, NotFoundError
from napari_biotensor.protocol.array_ids import (
    SCRATCH_SOURCE_ID,
    get_field,
    get_image_id,
    get_owner_id,
    get_source_id,
    is_attachment_id,
    is_label_set_id,
    make_array_id,
)
from napari_biotensor.protocol.series.pattern import is_series_path
from napari_biotensor.server.discovery import residency
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.discovery.watcher import make_scanning_error
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.tensors.former_world import move_to_current_world
from napari_biotensor.server.tensors.open_sources import OpenSources
from napari_biotensor.server.tensors.plate_labels import PlateLabelSets
from napari_biotensor.server.tensors.served_tensor import ServedTensor

_SOURCE_TIMEOUT = 4.0
_SOURCE_POLL_INTERVAL = 0.01


class TensorResolver:
    """Looks tensors up in the uploads, then in the scanned sources."""

    def __init__(
        self,
        sources: SourceRegistry,
        open_sources: OpenSources,
        uploads: UploadStore,
        is_upload_visible: Callable[[str], bool],
        first_scan_done: Event,
    ) -> None:
        self.is_upload_visible = is_upload_visible
        self._open_sources = open_sources
        self._sources = sources
        self._uploads = uploads
        self._plate_labels = PlateLabelSets(uploads)
        self._first_scan_done = first_scan_done

    def find_tensor(self, array_id: str) -> ServedTensor:
        """Return the tensor `array_id`. A source id selects the source's first tensor.

        That is never an upload to a file that has gone: the id belongs to the file's image.
        """
        if served := self.find_upload(array_id):
            return served
        source_id = get_source_id(array_id)
        if source_id == SCRATCH_SOURCE_ID:
            ready_uploads = self._uploads.list_ready_uploads(source_id)
            if ready_uploads and array_id == source_id:
                return self.find_tensor(ready_uploads[0].array_id)
            reason = "empty_source" if array_id == source_id else "unknown_field"
            raise NotFoundError(f"There is no upload {array_id!r}.", reason)
        self._wait_for_source(source_id)
        # The scan may have just found the image of an upload, at a new path.
        served = self.find_upload(array_id)
        if not served and (source := self.find_source(array_id)):
            served = self._plate_labels.find_tensor(
                array_id, source, self._open_sources.find_tensor
            )
        return served or self._open_sources.find_tensor(array_id)

    def find_upload(self, array_id: str) -> ServedTensor | None:
        """Return the upload `array_id` in any state, unless its image's path is not served."""
        is_visible = is_attachment_id(array_id) and self.is_upload_visible(array_id)
        upload = self._uploads.find_tensor(array_id) if is_visible else None
        if upload and upload.is_from_version_1 and (image := self._find_only_image(array_id)):
            if is_label_set_id(array_id) and image.has_former_layout:
                # The first scan migrates the image's work only when it ends.
                self.prepare_for_work(array_id)
                upload = self._uploads.find_tensor(array_id)
            if upload and upload.is_from_version_1:
                return move_to_current_world(upload, image)
        return upload

    def prepare_for_work(self, array_id: str) -> None:
        """Record what recognizes the image of `array_id`, before work is stored under that id.

        The first call for an image also migrates its work of version 1.
        """
        if source := self.find_source(array_id):
            self._sources.sample_images(source.source_id, [get_field(get_owner_id(array_id))])

    def find_source(self, array_id: str) -> RegisteredSource | None:
        """Return the scanned source that `array_id` belongs to, if there is one."""
        return self._sources.get_source(get_source_id(array_id))

    def is_resident(self, served: ServedTensor) -> bool | None:
        """Return whether the tensor's files are on this machine, or None if that is unknown."""
        source = self.find_source(served.array_id)
        if source is None or self._uploads.find_tensor(served.array_id):
            return residency.is_resident(served.tensor.header_files)
        source_paths = [] if is_series_path(source.record.path) else [source.record.path]
        return residency.is_resident(chain(served.tensor.data_paths, source_paths))

    def _find_only_image(self, upload_id: str) -> ServedTensor | None:
        """Return the image of a label set, or of a field whose source has no other."""
        source = self.find_source(upload_id)
        if source is None:
            return None
        image_id = get_image_id(upload_id)
        if not image_id:
            ids = (make_array_id(source.source_id, e["field"]) for e in source.record.file_tensors)
            image_ids = list(islice(filterfalse(is_attachment_id, ids), 2))
            image_id = image_ids[0] if len(image_ids) == 1 else ""
        with suppress(BiotensorError):  # The upload can be read without its image.
            return self._open_sources.find_tensor(image_id) if image_id else None
        return None

    def _wait_for_source(self, source_id: str) -> None:
        """Wait until the source is registered, or the first scan shows that it does not exist."""
        deadline = time.monotonic() + _SOURCE_TIMEOUT
        while not self._sources.get_source(source_id):
            if self._first_scan_done.wait(_SOURCE_POLL_INTERVAL):
                return
            if time.monotonic() > deadline:
                raise make_scanning_error()
