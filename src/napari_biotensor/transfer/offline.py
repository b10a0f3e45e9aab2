"""Offline copies: OME-Zarr stores in the user's data directory, served by the bundled server."""

import hashlib
import math
import re
import shutil
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Unpack

from napari_biotensor.client.annotations import fetch_roi_counts
from napari_biotensor.client.api import Client
from napari_biotensor.client.arrays.region import (
    ProgressCallback,
    iter_block_boxes,
    read_boxes,
    select_region,
)
from napari_biotensor.client.catalog.queries import find_source, list_label_sets
from napari_biotensor.client.connecting import ConnectionOptions, create_client
from napari_biotensor.client.formatting import format_bytes, format_title
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.client.tensor_info import TensorInfo, describe_tensor, warn_of_filled_planes
from napari_biotensor.core import axes
from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.pyramid import make_computed_level
from napari_biotensor.errors import BiotensorError, InvalidRequestError, ReadError
from napari_biotensor.formats.error_translation import translate_write_errors
from napari_biotensor.protocol import extensions, rois
from napari_biotensor.protocol.annotation_file import read_annotation_file, write_annotation_file
from napari_biotensor.protocol.array_ids import (
    LABELS_MARKER,
    get_field,
    get_image_id,
    get_short_name,
    get_source_id,
)
from napari_biotensor.protocol.links import Link, parse_link, parse_tensor_link
from napari_biotensor.system.directories import get_data_directory
from napari_biotensor.system.json_files import read_json_record, write_json_record
from napari_biotensor.transfer.export import build_image_spec
from napari_biotensor.transfer.output_files import make_unique_name

_RECORD_FORMAT = 1
_RECORD_FILE_NAME = "biotensor-copy.json"
_REMOVED_PREFIX = ".removed-"
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w .()+-]|^[. ]|[. ]$")

Freshness = Literal["current", "outdated", "unknown"]
FRESHNESS_TEXTS: dict[str, str] = {
    "current": "it is up to date",
    "outdated": "it is out of date",
    "unknown": "its freshness is unknown, because the server gives no content version",
}


@dataclass(frozen=True)
class OfflineCopy:
    """A local copy of an image, its label sets and its annotations, made by `keep_offline`.

    Attributes
    ----------
    directory : pathlib.Path
        The OME-Zarr store.
    link : str
        Link to the original image.
    title : str
        Name of the image, for display.
    versions : dict of str to str or None
        Content version in hexadecimal by array id, the image first; None if it had none.
    label_sets : dict of str to str
        Directory name of each label set, by its name on the server.
    copied_at : float or None
        Completion time in Unix seconds; None while the copy is unfinished.
    completed_blocks : int
        Number of blocks that an unfinished copy has written.
    """

    directory: Path
    link: str
    title: str
    versions: dict[str, str | None]
    label_sets: dict[str, str] = field(default_factory=dict)
    copied_at: float | None = None
    completed_blocks: int = 0

    @property
    def date(self) -> str:
        """Local date and time of the copy; empty while it is unfinished."""
        return f"{datetime.fromtimestamp(self.copied_at):%Y-%m-%d %H:%M}" if self.copied_at else ""

    def disk_bytes(self) -> int:
        """Return the size of the copy's files in bytes."""
        return sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file())

    def get_freshness(self, tensors: list[TensorInfo]) -> Freshness:
        """Compare the copy's content versions with the server's.

        Parameters
        ----------
        tensors : list of TensorInfo
            Current descriptions of the image and of all its label sets.

        Returns
        -------
        {"current", "outdated", "unknown"}
            "unknown" if the server reports no content version.
        """
        versions = _get_content_versions(tensors)
        if versions != self.versions:
            return "outdated"
        return "unknown" if None in versions.values() else "current"

    def remove(self) -> None:
        """Delete the copy from this machine."""
        shutil.rmtree(_hide_for_removal(self.directory))


def get_copies_directory() -> Path:
    """Return the directory that contains all offline copies. It may not exist."""
    return get_data_directory() / "Offline copies"


def offline_copies() -> list[OfflineCopy]:
    """List the offline copies on this machine.

    Returns
    -------
    list of OfflineCopy
        Finished and unfinished copies.
    """
    record_paths = sorted(get_copies_directory().glob(f"*/{_RECORD_FILE_NAME}"))
    copies = (_read_record(path.parent) for path in record_paths)
    return [copy for copy in copies if copy and not copy.directory.name.startswith(_REMOVED_PREFIX)]


def find_copy(link: Link) -> OfflineCopy | None:
    """Return the finished copy that contains the image or label set of `link`, or None."""
    for copy in offline_copies():
        is_same_server = parse_link(copy.link).address == link.address
        if copy.copied_at and is_same_server and link.array_id in copy.versions:
            return copy
    return None


def keep_offline(
    link: str,
    *,
    token: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[ConnectionOptions],
) -> OfflineCopy:
    """Copy an image with its label sets and annotations, so that its link opens offline.

    A second call resumes an interrupted copy, or replaces an outdated one.

    Parameters
    ----------
    link : str
        A link to the image, or to one of its label sets.
    token : str, optional
        The server's token, as for `connect`.
    progress : callable, optional
        Called as ``progress(done, total)`` with byte counts. Raising interrupts the copy.
    **options
        `timeout`, `tls_ca`, `tls_fingerprint` and `allow_plaintext`; see `ConnectionOptions`.

    Returns
    -------
    OfflineCopy
    """
    parsed_link = parse_tensor_link(link)
    client = create_client(parsed_link, token, **options)
    tensors = describe_originals(client, parsed_link.array_id)
    warn_of_filled_planes(tensors[0])
    return create_copy(client, tensors, progress)


def describe_originals(client: Client, array_id: str) -> list[TensorInfo]:
    """Describe an image, then its label sets. `array_id` names the image or one of those sets."""
    fields = ("upload_status", "pyramid", "metadata_json")
    # A copy's freshness is judged by the content version alone.
    describe = partial(describe_tensor, client.connection, fields=fields, exact_version=True)
    image = describe(get_image_id(array_id) or array_id)
    source = find_source(client.connection, get_source_id(image.array_id))
    label_sets = list_label_sets(source, image.array_id)
    return [image, *(_match_levels(describe(entry.array_id), image) for entry in label_sets)]


def _match_levels(label_set: TensorInfo, image: TensorInfo) -> TensorInfo:
    """Give `label_set` as many levels as `image`, as OME-Zarr requires."""
    levels = list(label_set.pyramid[: len(image.pyramid)])
    plane_axes = axes.get_plane_axes(label_set.dim_labels, label_set.shape)
    while len(levels) < len(image.pyramid):
        factors = [
            math.ceil(step) * (2 if axis in plane_axes else 1)
            for axis, step in enumerate(levels[-1].spacing)
        ]
        levels.append(make_computed_level(label_set.shape, factors, NEAREST))
    return replace(label_set, pyramid=tuple(levels))


def compute_total_bytes(tensors: list[TensorInfo]) -> int:
    """Return the uncompressed size of all levels of `tensors`."""
    return sum(
        math.prod(level.shape) * tensor.dtype.itemsize
        for tensor in tensors
        for level in tensor.pyramid
    )


def format_disk_usage(title: str, tensors: list[TensorInfo]) -> str:
    """Return a message for the dock, with the size of a copy and the free disk space."""
    total_bytes = compute_total_bytes(tensors)
    existing_parent = next(path for path in get_copies_directory().parents if path.exists())
    free_bytes = shutil.disk_usage(existing_parent).free
    has_gaps = tensors[0].absent_planes and tensors[0].absent_planes.are_filled
    gap_text = " It has zeros for the tiles that were never acquired." if has_gaps else ""
    return (
        f"A copy of {title} takes {format_bytes(total_bytes)}, before compression. "
        f"The disk has {format_bytes(free_bytes)} free.{gap_text}"
    )


def create_copy(
    client: Client, tensors: list[TensorInfo], progress: ProgressCallback | None
) -> OfflineCopy:
    """Create, resume or replace the copy of `tensors`, the result of `describe_originals`."""
    image = tensors[0]
    source = find_source(client.connection, get_source_id(image.array_id))
    title = format_title(image, source)
    key = hashlib.sha256(f"{client.connection.link.address}/{image.array_id}".encode()).hexdigest()
    name = f"{_UNSAFE_CHARACTER_PATTERN.sub('_', title[:50])} ({key[:8]}).ome.zarr"
    existing_copy = find_copy(parse_link(image.link))
    if existing_copy and existing_copy.get_freshness(tensors) == "current":
        update_annotations(existing_copy, client)
        return existing_copy
    with translate_write_errors(_make_write_error):
        # The leading dot hides the directory from the server until the copy is complete.
        copy = _prepare_copy(get_copies_directory() / f".{name}", title, client, tensors)
        with closing(_write_missing_blocks(copy, client, tensors)) as byte_counts:
            for completed_bytes in byte_counts:
                if progress:
                    progress(completed_bytes, compute_total_bytes(tensors))
        update_annotations(copy, client)
        return _publish_copy(copy, get_copies_directory() / name, existing_copy)


def update_annotations(copy: OfflineCopy, client: Client) -> None:
    """Replace the annotations in `copy` with the current ones of its image and label sets."""
    image_id = next(iter(copy.versions))
    fields_by_id = {image_id: ""} | {
        image_id + LABELS_MARKER + name: get_field(LABELS_MARKER + directory)
        for name, directory in copy.label_sets.items()
    }
    try:
        counts = fetch_roi_counts(client.connection, [get_source_id(image_id)])
    except (InvalidRequestError, ReadError):
        if client.connection.supports(extensions.BULK_ROIS):
            raise
        return  # Another server may not store annotations.
    messages_by_field = {
        tensor_field: [
            # The version is the original's, which the copy does not have.
            rois.to_message("", replace(roi, drawn_against_version=None))
            for set_name in counts[array_id]
            for roi in client.rois(array_id, set_name)
        ]
        for array_id, tensor_field in fields_by_id.items()
        if array_id in counts
    }
    if messages_by_field != read_annotation_file(copy.directory):
        with translate_write_errors(_make_write_error):
            write_annotation_file(copy.directory, messages_by_field)


def _publish_copy(
    copy: OfflineCopy, directory: Path, previous_copy: OfflineCopy | None
) -> OfflineCopy:
    """Move the complete `copy` to `directory`. `previous_copy` is deleted only after that."""
    copy = replace(_read_record(copy.directory) or copy, copied_at=time.time())
    _write_record(copy)
    with ExitStack() as rollback:
        if previous_copy:
            removal_path = _hide_for_removal(previous_copy.directory)
            rollback.callback(removal_path.rename, previous_copy.directory)
        copy.directory.rename(directory)
        rollback.pop_all()
    # This includes what an interrupted removal has left.
    for path in directory.parent.glob(f"{_REMOVED_PREFIX}*"):
        shutil.rmtree(path, ignore_errors=True)
    return replace(copy, directory=directory)


def _hide_for_removal(directory: Path) -> Path:
    """Rename a copy, so that an interrupted removal does not leave one with missing chunks."""
    return directory.rename(directory.with_name(f"{_REMOVED_PREFIX}{time.time_ns()}"))


def _make_write_error(cause: str) -> BiotensorError:
    return BiotensorError(f"The copy cannot be written ({cause}): free some space, then resume.")


def _prepare_copy(
    directory: Path, title: str, client: Client, tensors: list[TensorInfo]
) -> OfflineCopy:
    """Return the unfinished copy in `directory` if it is resumable, or else create empty stores."""
    from napari_biotensor.formats.writers.ome_zarr import create_ome_zarr, write_labels_group

    # Without content versions, the blocks of an earlier attempt could be from different content.
    unfinished_copy = _read_record(directory)
    # Version 1 gave a label set its own number of levels, and so wrote other blocks.
    if (
        unfinished_copy
        and unfinished_copy.get_freshness(tensors) == "current"
        and all(
            (path / str(len(tensor.pyramid) - 1)).exists()
            and not (path / str(len(tensor.pyramid))).exists()
            for tensor, path in zip(tensors, _list_store_paths(unfinished_copy), strict=True)
        )
    ):
        return unfinished_copy
    if directory.exists():
        shutil.rmtree(directory)
    get_copies_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    label_sets: dict[str, str] = {}
    for name in (get_short_name(tensor.array_id) for tensor in tensors[1:]):
        safe_name = _UNSAFE_CHARACTER_PATTERN.sub("_", name[:60])
        label_sets[name] = make_unique_name(safe_name, label_sets.values(), f" ({len(label_sets)})")
    versions = _get_content_versions(tensors)
    copy = OfflineCopy(directory, tensors[0].link, title, versions, label_sets)
    for tensor, path in zip(tensors, _list_store_paths(copy), strict=True):
        region = select_region(client.connection, tensor, tensor.pyramid[0], None, tensors[0])
        create_ome_zarr(
            path, build_image_spec(client.connection, region, title), tensor.pyramid[1:]
        )
    if label_sets:
        write_labels_group(directory, list(label_sets.values()))
    _write_record(copy)
    return copy


def _write_missing_blocks(
    copy: OfflineCopy, client: Client, tensors: list[TensorInfo]
) -> Generator[int]:
    """Write the blocks after `copy.completed_blocks`, and yield the total byte count after each."""
    from napari_biotensor.formats.writers.ome_zarr import LevelWriter

    block_count = completed_bytes = 0
    for tensor, path in zip(tensors, _list_store_paths(copy), strict=True):
        # Not `tensor.chunk_shape`: the server may have changed its grid since the copy started.
        chunk_shape = LevelWriter(path, tensor.dim_labels).chunk_shape
        for level_index, level in enumerate(tensor.pyramid):
            view = select_region(client.connection, tensor, level, None).view
            writer = LevelWriter(path, tensor.dim_labels, level_index)
            boxes = iter_block_boxes(view.shape, chunk_shape, tensor.dtype.itemsize)
            for box in islice(boxes, max(0, copy.completed_blocks - block_count)):
                block_count += 1
                completed_bytes += view.select_box(box).nbytes
            with closing(read_boxes(view, boxes, Priority.BULK)) as blocks:
                for box, pixels in blocks:
                    writer[box] = pixels
                    block_count += 1
                    completed_bytes += pixels.nbytes
                    _write_record(replace(copy, completed_blocks=block_count))
                    yield completed_bytes


def _list_store_paths(copy: OfflineCopy) -> list[Path]:
    return [
        copy.directory,
        *(copy.directory / "labels" / name for name in copy.label_sets.values()),
    ]


def _get_content_versions(tensors: list[TensorInfo]) -> dict[str, str | None]:
    return {
        tensor.array_id: tensor.content_version.hex() if tensor.content_version else None
        for tensor in tensors
    }


def _write_record(copy: OfflineCopy) -> None:
    fields = {
        "link": copy.link,
        "title": copy.title,
        "versions": copy.versions,
        "label_sets": copy.label_sets,
        "copied_at": copy.copied_at,
        "pieces_done": copy.completed_blocks,
    }
    write_json_record(copy.directory / _RECORD_FILE_NAME, _RECORD_FORMAT, fields)


def _read_record(directory: Path) -> OfflineCopy | None:
    def parse_record(fields: dict[str, Any]) -> OfflineCopy:
        keys = ("link", "title", "versions", "label_sets", "copied_at", "pieces_done")
        copy = OfflineCopy(directory, *(fields[key] for key in keys))
        # A copy is finished only once it has left its hidden directory.
        return replace(copy, copied_at=None) if directory.name.startswith(".") else copy

    try:
        return read_json_record(directory / _RECORD_FILE_NAME, _RECORD_FORMAT, parse_record)
    except (OSError, ValueError):
        return None
