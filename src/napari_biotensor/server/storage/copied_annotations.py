"""The annotations that offline copies bring with them. Edits are stored in the database."""

import os
from functools import lru_cache
from pathlib import Path

from napari_biotensor.protocol.annotation_file import FILE_NAME, read_annotation_file
from napari_biotensor.protocol.array_ids import get_field, get_source_id, make_array_id
from napari_biotensor.protocol.wire_pb2 import RoiAnnotation
from napari_biotensor.server.tensors.file_times import compute_file_signature


class CopiedAnnotations:
    """The annotation files of the served stores."""

    def __init__(self) -> None:
        self._stores_by_source_id: dict[str, Path] = {}

    @property
    def signature(self) -> str:
        """A value that changes with any of the files."""
        stores = list(self._stores_by_source_id.values())
        return compute_file_signature(os.fspath(store / FILE_NAME) for store in stores)

    def update_source(self, source_id: str, store_path: str | None) -> None:
        """Set the path of a source that is a Zarr store; None for any other, or a removed one."""
        file = store_path and os.path.join(store_path, FILE_NAME)
        if file and os.path.isfile(file) and not os.path.islink(file):
            self._stores_by_source_id[source_id] = Path(file).parent
        else:
            self._stores_by_source_id.pop(source_id, None)

    def list_array_ids(self) -> list[str]:
        return [
            make_array_id(source_id, field)
            for source_id, store in list(self._stores_by_source_id.items())
            for field in _read_store(store)
        ]

    def read_messages(self, array_id: str) -> list[RoiAnnotation]:
        store = self._stores_by_source_id.get(get_source_id(array_id))
        return _read_store(store).get(get_field(array_id), []) if store else []


def _read_store(store: Path) -> dict[str, list[RoiAnnotation]]:
    return _read_cached_file(store, compute_file_signature([os.fspath(store / FILE_NAME)]))


@lru_cache(64)
def _read_cached_file(store: Path, signature: str) -> dict[str, list[RoiAnnotation]]:
    return read_annotation_file(store)
