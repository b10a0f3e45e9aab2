"""The store of a label set that starts as a copy of another, its base.

If both have the same chunks, the copy consists of hard links. A chunk is written by replacing its
file, so neither set can change the other, and each outlives the other.
"""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.label_sets import map_base_axes
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats import feature_files
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.model import ImageSpec, rearrange_axes
from napari_biotensor.protocol.array_ids import get_image_id, get_short_name
from napari_biotensor.server.storage.upload_database import UploadDatabase, UploadRecord
from napari_biotensor.server.tensors.content_version import ContentVersion
from napari_biotensor.server.tensors.label_features import find_feature_file, read_features
from napari_biotensor.server.tensors.served_tensor import ServedTensor
from napari_biotensor.system.json_files import write_private_file
from napari_biotensor.system.staging import create_staging_directory
from napari_biotensor.system.thread_pool import DaemonThreadPool

# Maps each chunk file that has changed since the upload `layout["origin"]` to its writer's token.
_CHANGES_FILE_NAME = "biotensor-changes.json"
_ARRAY_HEADER = "0/zarr.json"
_COPY_THREAD_COUNT = 4


class LabelBase(NamedTuple):
    """The label set that an upload starts with, as it is at `snapshot`."""

    served: ServedTensor
    snapshot: bytes


class UploadVersion(ContentVersion):
    """The version of an upload. A chunk that it shares with its base has the same stamp."""

    def __init__(
        self, token: str, header_files: Sequence[str], store: Path | None, origin: str | None
    ) -> None:
        super().__init__(token.encode(), header_files)
        self._store, self._origin = store, origin

    @cached_property
    def _tokens_by_file(self) -> dict[str, bytes]:
        if not (self._store and self._origin):
            return {}
        changes = json.loads((self._store / _CHANGES_FILE_NAME).read_bytes())
        return {
            os.path.normpath(self._store / key): token.encode() for key, token in changes.items()
        }

    def _get_stamp_prefix(self) -> bytes:
        return self._origin.encode() if self._origin else self._signature

    def _stamp_files(self, token: bytes, files: Sequence[str]) -> Sequence[bytes]:
        self.verify_token(token)
        tokens = self._tokens_by_file
        return (
            [tokens.get(os.path.normpath(file), b"") for file in files]
            if tokens
            else [b""] * len(files)
        )


def create_version_store(
    database: UploadDatabase,
    token: str,
    spec: ImageSpec,
    base: LabelBase,
    base_upload: UploadRecord | None,
) -> dict[str, Any]:
    """Create the store `token` with the content of `base`. `base_upload` is None for a file's set.

    Return the entries of `UploadRecord.layout` that relate the version to its first set.
    """
    from napari_biotensor.formats.writers.ome_zarr import create_ome_zarr

    layout = {"lineage": _get_lineage(base.served.array_id, base_upload)}
    max_label = database.get_max_label(base_upload.token) if base_upload else None
    with create_staging_directory(database.store_directory) as staging_directory:
        store = staging_directory / token
        create_ome_zarr(store, spec)
        if base_upload and _link_chunks(database.get_store_path(base_upload.token), store):
            layout["origin"] = base.served.origin_token
        else:
            max_label = max(_copy_chunks(base, store, spec), max_label or 0)
        _copy_features(base.served, store, can_link=bool(base_upload))
        base.served.version.verify_token(base.snapshot)  # It was not deleted meanwhile.
        store.rename(database.get_store_path(token))
    if max_label is not None:
        database.set_max_label(token, max_label)
    return layout | {"base_snapshot": base.snapshot.hex()}


def record_changes(database: UploadDatabase, token: str, served: ServedTensor) -> None:
    """Record the chunk files written by the upload `token`, which has the links of a base."""
    level, store = served.get_level((), ""), database.get_store_path(token)
    path = store / _CHANGES_FILE_NAME
    changes = json.loads(path.read_bytes()) if path.exists() else {}
    for index, _ in database.list_checksums(token):
        for file in level.list_files(level.get_chunk_box(tuple(index))):
            changes[Path(file).relative_to(store).as_posix()] = token
    write_private_file(path, json.dumps(changes))


def list_versions(
    uploads: Sequence[UploadRecord], file_set_ids: Iterable[str]
) -> list[dict[str, str]]:
    """Return the catalog's `label_versions`: each version, with the oldest set of its lineage."""
    first_ids = {(get_image_id(i), _get_lineage(i, None)): i for i in file_set_ids}
    versions = []
    for upload in uploads:
        key = get_image_id(upload.array_id), _get_lineage(upload.array_id, upload)
        if (set_id := first_ids.setdefault(key, upload.array_id)) != upload.array_id:
            versions.append({"array_id": upload.array_id, "set_id": set_id})
    return versions


def _get_lineage(array_id: str, upload: UploadRecord | None) -> str:
    """Return the key that a label set shares with its versions. A file's set has no `upload`."""
    if upload is None:
        return f"file:{get_short_name(array_id)}"
    return str(upload.layout.get("lineage", upload.token))


def _link_chunks(base_store: Path, store: Path) -> bool:
    """Give `store` the chunks of `base_store`. Return False if their arrays differ."""
    if (base_store / _ARRAY_HEADER).read_bytes() != (store / _ARRAY_HEADER).read_bytes():
        return False
    if (base_store / _CHANGES_FILE_NAME).exists():
        shutil.copyfile(base_store / _CHANGES_FILE_NAME, store / _CHANGES_FILE_NAME)
    if (base_store / "0" / "c").exists():
        _link_directory(os.fspath(base_store / "0" / "c"), os.fspath(store / "0" / "c"))
    return True


def _copy_chunks(base: LabelBase, store: Path, spec: ImageSpec) -> int:
    """Write the pixels of `base` to `store`, and return the largest."""
    from napari_biotensor.formats.writers.ome_zarr import LevelWriter

    served = base.served
    new_axes = map_base_axes(
        served.tensor.dim_labels, served.tensor.shape, spec.dim_labels, spec.shape
    )
    level = rearrange_axes(served.tensor, new_axes).levels[0]
    writer = LevelWriter(store, spec.dim_labels)

    def copy_block(box: grid.Box) -> int:
        files = list(level.list_files(box))
        served.check_paths(files)
        served.version.prepare_read(base.snapshot)
        with translate_read_errors("The base"):
            pixels = level.read_box(box)
        served.version.stamp_chunks(base.snapshot, [files])
        low, high = int(pixels.min()), int(pixels.max())
        if low < 0 or high > np.iinfo(spec.dtype).max:
            raise InvalidRequestError(
                f"The base has labels from {low} to {high}, which {spec.dtype} cannot hold.",
                "bad_labels",
            )
        if high:
            writer[box] = pixels.astype(spec.dtype, copy=False)
        return high

    boxes = (box for _, box in grid.iter_tiles(grid.make_full_box(level.shape), spec.chunk_shape))
    pool = DaemonThreadPool("copy", _COPY_THREAD_COUNT)
    try:
        batches = iter(lambda: list(islice(boxes, 256)), [])
        return max(max(pool.map(copy_block, batch)) for batch in batches)
    finally:
        pool.shutdown(wait=True, cancel_futures=True)


def _copy_features(base: ServedTensor, store: Path, *, can_link: bool) -> None:
    if can_link and (path := find_feature_file(base)):
        _link_file(path, os.fspath(store / feature_files.FILE_NAME))
    elif (table := read_features(base)) is not None:
        feature_files.write_feature_file(store, table)


def _link_directory(source: str, target: str) -> None:
    os.mkdir(target)
    with os.scandir(source) as entries:
        for entry in entries:
            # A killed write leaves a temporary file, which the next write of its chunk reuses.
            # Two sets that shared it would overwrite each other's chunk.
            if entry.name.isdecimal():
                link = _link_directory if entry.is_dir() else _link_file
                link(entry.path, f"{target}{os.sep}{entry.name}")


def _link_file(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links, or the file has too many.
        shutil.copyfile(source, target)
