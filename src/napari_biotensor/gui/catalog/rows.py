"""The rows of the catalog tree, and the requests that fetch them. This module has no Qt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from napari_biotensor.client import annotations
from napari_biotensor.client.catalog.directories import (
    ROOT_KEY,
    list_directory_sources,
    list_subdirectories,
    search_sources,
)
from napari_biotensor.client.catalog.queries import (
    PLATE_TYPE,
    SourceEntry,
    TensorEntry,
    list_pending_uploads,
)
from napari_biotensor.client.catalog.search import SourceMatch, search_catalog
from napari_biotensor.client.formatting import (
    format_bytes,
    format_count,
    format_summary,
    format_unresolved_reason,
)
from napari_biotensor.client.tensor_info import can_view_as_rgb
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.protocol import source_urls
from napari_biotensor.protocol.array_ids import get_field, get_image_id, get_short_name

PAGE_SIZE = 200

RowType = Literal[
    "directory", "search", "group", "image", "labels", "rois", "unresolved", "loading"
]
RowKey = tuple[str, ...]
# The number of annotations, by array id and then by set name.
_RoiCounts = dict[str, dict[str, int]]


@dataclass(frozen=True)
class CatalogRow:
    """The content of one row of the catalog tree."""

    row_type: RowType
    # A directory key, a search text, a source id or an array id, depending on `row_type`.
    id: str
    name: str
    detail: str = ""
    path: str = ""
    # Empty for directories and searches, whose children are fetched from the server.
    children: tuple["CatalogRow", ...] = ()
    # For a source: the path of its parent directory.
    directory: str = ""
    # For an unresolved source: True if it must be downloaded, False if reading it has failed.
    needs_download: bool = False
    can_open_as_rgb: bool = False
    # For a plate: the array id of the image that opening the row shows.
    plate_id: str = ""
    # For a file series: its catalog URL.
    series_url: str = ""

    @property
    def key(self) -> RowKey:
        """The identity of the row, which is stable across refreshes."""
        if self.row_type == "rois":
            return (self.row_type, self.id, self.name)
        return (self.row_type, self.id)

    @property
    def is_tensor(self) -> bool:
        return self.row_type in ("image", "labels")

    @property
    def can_open(self) -> bool:
        return self.is_tensor or self.row_type in ("rois", "unresolved") or bool(self.plate_id)

    @property
    def has_labels(self) -> bool:
        return any(child.row_type == "labels" for child in self.children)

    @property
    def has_children(self) -> bool:
        return self.row_type in ("directory", "search") or bool(self.children)


class GalleryItem(NamedTuple):
    """An image's row, and the values by which the gallery sorts and filters it."""

    row: CatalogRow
    format_name: str
    nbytes: int


ROOT_ROW = CatalogRow("directory", ROOT_KEY, "")
LOADING_ROW = CatalogRow("loading", "", "Loading…")
UPLOADS_ROW = CatalogRow("group", "", "Recent uploads")


def fetch_next_page(
    connection: Connection,
    parent: CatalogRow,
    loaded_rows: Sequence[CatalogRow],
    page_size: int = PAGE_SIZE,
) -> list[CatalogRow]:
    """Return up to `page_size` children after `loaded_rows`, then `LOADING_ROW` if more remain."""
    offset = len(loaded_rows)
    limit = page_size + 1  # The extra row indicates that there is another page.
    if parent.row_type == "search":
        rows = _fetch_source_rows(connection, search_sources(connection, parent.id, offset, limit))
    elif parent.row_type == "directory":
        directory_count = sum(row.row_type == "directory" for row in loaded_rows)
        rows = [
            CatalogRow(
                "directory",
                directory.key,
                directory.name,
                format_count(directory.source_count, "file"),
                directory.name,
            )
            for directory in list_subdirectories(connection, parent.id, directory_count, limit)
        ]
        if len(rows) < limit:
            matches = list_directory_sources(
                connection, parent.id, offset - directory_count, limit - len(rows)
            )
            rows += _fetch_source_rows(connection, matches)
    else:
        rows = list(parent.children[offset : offset + limit])
    return _truncate_rows(rows, page_size)


def refetch_rows(
    connection: Connection, parent: CatalogRow, loaded_rows: Sequence[CatalogRow]
) -> list[CatalogRow]:
    """Return the current children, up to the last of `loaded_rows`, and at least one page."""
    rows = fetch_next_page(connection, parent, (), len(loaded_rows) + PAGE_SIZE)
    loaded_keys = {row.key for row in loaded_rows}
    loaded_indexes = [index for index, row in enumerate(rows) if row.key in loaded_keys]
    return _truncate_rows(rows, max(PAGE_SIZE, max(loaded_indexes, default=0) + 1))


def fetch_uploads_row(connection: Connection, previous_row: CatalogRow | None) -> CatalogRow | None:
    """Return the group of recent uploads, or None if there are none.

    The uploads of `previous_row` remain after they end, so that their final state is visible.
    """
    row_by_key = {row.key: row for row in previous_row.children} if previous_row else {}
    for tensor in list_pending_uploads(connection):
        row = _build_tensor_row(tensor)
        row_by_key[row.key] = row
    if not row_by_key:
        return None
    children = tuple(row_by_key.values())[-PAGE_SIZE:]
    return replace(UPLOADS_ROW, detail=format_count(len(children), "upload"), children=children)


def fetch_gallery_items(connection: Connection, search: str) -> list[GalleryItem]:
    """Return every image that matches `search`, in the natural order of their paths."""
    items = []
    for match in search_catalog(connection, search, wait=False):
        source, source_row = match.source, _build_source_row(match, {})
        directory = "/".join(source_urls.split_segments(source.url)[:-1])
        nbytes_by_id = {tensor.array_id: tensor.nbytes for tensor in source.tensors}
        for row in (source_row, *source_row.children):
            if row.row_type == "image" and row.id in nbytes_by_id:
                name = source.name if row is source_row else f"{source.name}/{row.name}"
                named_row = replace(row, name=name, directory=directory)
                items.append(GalleryItem(named_row, source.source_type, nbytes_by_id[row.id]))
    return items


def _truncate_rows(rows: list[CatalogRow], max_rows: int) -> list[CatalogRow]:
    return [*rows[:max_rows], LOADING_ROW] if len(rows) > max_rows else rows


def _fetch_source_rows(connection: Connection, matches: list[SourceMatch]) -> list[CatalogRow]:
    """Return a row for each match, after fetching the annotation counts of the sources."""
    sources = [match.source for match in matches]
    roi_counts = annotations.count_rois_by_set(connection, [source.source_id for source in sources])
    name_counts = Counter(source.name for source in sources)
    rows = []
    for match in matches:
        row = _build_source_row(match, roi_counts)
        parent_segments = source_urls.split_segments(match.source.url)[:-1]
        name = row.name
        # Search results can share a name, such as the "image.tif" of every well.
        if name_counts[match.source.name] > 1:
            name = "/".join([*parent_segments[-1:], name])
        rows.append(replace(row, name=name, directory="/".join(parent_segments)))
    return rows


def _build_source_row(match: SourceMatch, roi_counts: _RoiCounts) -> CatalogRow:
    source = match.source
    path = "/".join(source_urls.split_segments(source.url))
    series_url = source.url if source.source_type == "series" else ""
    if source.unresolved_reason and not source.tensors:
        reason = format_unresolved_reason(source).removeprefix(f"{source.name} ")
        return CatalogRow(
            "unresolved",
            source.source_id,
            source.name,
            reason[:1].upper() + reason[1:],
            path,
            needs_download=source.unresolved_reason == "needs_recall",
            series_url=series_url,
        )
    tensors = (*source.virtual_tensors, *source.tensors)
    array_ids = {tensor.array_id for tensor in tensors}
    # The key "" holds the tensors whose image or first version is not in `array_ids`.
    tensors_by_parent_id: dict[str, list[TensorEntry]] = {}
    for tensor in tensors:
        parent_id = tensor.version_of or get_image_id(tensor.array_id)
        tensors_by_parent_id.setdefault(parent_id if parent_id in array_ids else "", []).append(
            tensor
        )

    def build_subtree(tensor: TensorEntry) -> CatalogRow:
        roi_rows = [
            CatalogRow("rois", tensor.array_id, name, format_count(count, "annotation"), path)
            for name, count in roi_counts.get(tensor.array_id, {}).items()
        ]
        tensor_rows = map(build_subtree, tensors_by_parent_id.get(tensor.array_id, ()))
        return replace(_build_tensor_row(tensor), children=(*tensor_rows, *roi_rows))

    root_tensors = tensors_by_parent_id.get("", [])
    # A source with a single image is displayed as that image.
    if source.images and source.images == root_tensors[:1]:
        image_row, *field_rows = map(build_subtree, root_tensors)
        children = (*image_row.children, *field_rows)
        detail = _append_file_size(image_row.detail, source)
        row = replace(image_row, name=source.name, detail=detail, path=path, children=children)
        return replace(row, series_url=series_url)
    matching_ids = {tensor.array_id for tensor in match.tensors}
    matching_tensors = [tensor for tensor in root_tensors if tensor.array_id in matching_ids]
    detail = format_count(len(root_tensors) - len(source.virtual_images), "image")
    if 0 < len(matching_tensors) < len(root_tensors) - len(source.virtual_images):
        root_tensors = matching_tensors
        detail = f"{len(matching_tensors):,} of {detail}"
    elif source.source_type == PLATE_TYPE and source.images:
        detail = _format_plate(source.images)
    children = tuple(map(build_subtree, root_tensors))
    detail = _append_file_size(detail, source)
    row = CatalogRow("group", source.source_id, source.name, detail, path, children)
    return replace(row, plate_id=source.plate.array_id if source.plate else "")


def _append_file_size(detail: str, source: SourceEntry) -> str:
    return f"{detail} · {format_bytes(source.file_bytes)}" if source.file_bytes else detail


def _format_plate(images: Sequence[TensorEntry]) -> str:
    """Return text such as "96 wells × 4 fields"."""
    field_counts = Counter(get_field(image.array_id).rpartition("/")[0] for image in images)
    wells = format_count(len(field_counts), "well")
    if len(set(field_counts.values())) > 1:
        return f"{wells}, {format_count(len(images), 'field')}"
    return f"{wells} × {format_count(len(images) // len(field_counts), 'field')}"


def _build_tensor_row(tensor: TensorEntry) -> CatalogRow:
    row_type: RowType = "labels" if tensor.is_label_set else "image"
    name = tensor.image_name or get_short_name(tensor.array_id) or tensor.name
    row = CatalogRow(row_type, tensor.array_id, name, format_summary(tensor), tensor.name)
    return replace(
        row, can_open_as_rgb=can_view_as_rgb(tensor.dim_labels, tensor.shape, tensor.dtype)
    )
