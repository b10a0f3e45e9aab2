"""Catalog queries, in SQL that every server accepts, and the entries that they return."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core.dtypes import parse_dtype, to_native_dtype
from napari_biotensor.core.grid import Shape
from napari_biotensor.protocol import extensions, source_urls, wire_pb2
from napari_biotensor.protocol.array_ids import (
    MOSAIC_FIELD,
    PLATE_FIELD,
    POSITIONS_FIELD,
    get_field,
    get_image_id,
    get_source_id,
    is_attachment_id,
    is_label_set_id,
)
from napari_biotensor.protocol.source_index import quote_sql_string

# A pattern, because older servers lack some columns. `metadata_json` is excluded for its size.
SOURCE_COLUMNS_SQL = (
    "COLUMNS('^(source_(id|url|type)|is_resolved|unresolved_(reason|error)|tensors|display_name"
    "|virtual_tensors|file_bytes|image_names|pixel_sizes|label_versions)$')"
)
PLATE_TYPE = "ome-zarr-hcs"
_VIRTUAL_NAMES = {
    PLATE_FIELD: "Whole plate",
    MOSAIC_FIELD: "All positions as a mosaic",
    POSITIONS_FIELD: "All positions on a slider",
}
_MAX_PENDING_UPLOADS = 1000


@dataclass(frozen=True)
class TensorEntry:
    """A tensor as the catalog lists it. `Client.describe` returns its other properties.

    Attributes
    ----------
    array_id : str
        Identifier of the tensor on its server.
    name : str
        File name, followed by the tensor's name within the file if it has one.
    source_url : str
        Location of the source, for display.
    dim_labels : tuple of str
        Axis names.
    shape : tuple of int
        Shape at full resolution.
    dtype : numpy.dtype
        Pixel type, in native byte order.
    image_name : str
        The name that the file gives the image, if the server lists one.
    pixel_size : float or None
        The width of a pixel in micrometers, if the server lists it.
    version_of : str
        For a version of a label set: the id of the oldest set of its history that still exists.
    """

    array_id: str
    name: str
    source_url: str
    dim_labels: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    image_name: str = ""
    pixel_size: float | None = None
    version_of: str = ""

    @property
    def source_id(self) -> str:
        """Identifier of the source that contains the tensor."""
        return get_source_id(self.array_id)

    @property
    def is_label_set(self) -> bool:
        """Whether the tensor is a label set of an image."""
        return is_label_set_id(self.array_id)

    @property
    def nbytes(self) -> int:
        """Uncompressed size at full resolution."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class SourceEntry:
    """A file, a store or the scratch space, with its tensors.

    Attributes
    ----------
    source_id : str
        Identifier of the source on its server.
    url : str
        Location, for display.
    source_type : str
        Format name, such as "ome-zarr".
    tensors : tuple of TensorEntry
        The file's tensors, then uploaded fields, then uploaded label sets.
    unresolved_reason : {"needs_recall", "pending", "failed"} or None
        None if the source has been read. "needs_recall" means a cloud placeholder.
    error : str or None
        The reason that the source cannot be read.
    display_name : str
        The description of a DICOM series; otherwise empty.
    file_bytes : int or None
        The size on disk, if the server lists it. It is None for a store that is a directory.
    virtual_tensors : tuple of TensorEntry
        The plate or the mosaics that combine the file's images, and their label sets. They are not
        among `tensors`, so that a loop over those sees each pixel once.
    """

    source_id: str
    url: str
    source_type: str
    tensors: tuple[TensorEntry, ...]
    unresolved_reason: str | None = None
    error: str | None = None
    display_name: str = ""
    file_bytes: int | None = None
    virtual_tensors: tuple[TensorEntry, ...] = ()

    @property
    def name(self) -> str:
        """`display_name`, or else the last segment of `url`."""
        return self.display_name or source_urls.get_source_name(self.url)

    @property
    def images(self) -> list[TensorEntry]:
        """The tensors that are neither label sets nor uploads."""
        return [tensor for tensor in self.tensors if not is_attachment_id(tensor.array_id)]

    @property
    def virtual_images(self) -> list[TensorEntry]:
        """The virtual tensors that are not label sets."""
        return [tensor for tensor in self.virtual_tensors if not tensor.is_label_set]

    @property
    def plate(self) -> TensorEntry | None:
        """The tensor of the entire plate, if the source is one."""
        return next(iter(self.virtual_images), None) if self.source_type == PLATE_TYPE else None

    @property
    def choices(self) -> list[TensorEntry]:
        """What opening the source can mean: its plate, or else any of its images and mosaics."""
        if self.plate:
            return [self.plate]
        return [*self.images, *self.virtual_images] or list(self.tensors)


def run_query(connection: Connection, sql: str) -> pa.Table:
    """Run a SELECT statement on the server's catalog."""
    ticket = wire_pb2.TensorTicket(catalog_query=wire_pb2.CatalogQuery(sql=sql))
    return connection.fetch_table(ticket.SerializeToString())


def find_source(connection: Connection, source_id: str) -> SourceEntry | None:
    """Return the source with this id, or None if the catalog has none."""
    condition = f"source_id = {quote_sql_string(source_id)}"
    rows = run_query(connection, f"SELECT {SOURCE_COLUMNS_SQL} FROM sources WHERE {condition}")
    return parse_source_row(connection, rows.to_pylist()[0]) if rows.num_rows else None


def list_label_sets(source: SourceEntry | None, image_id: str) -> list[TensorEntry]:
    """Return the label sets of the image `image_id` in `source`."""
    return [
        tensor
        for tensor in ((*source.virtual_tensors, *source.tensors) if source else ())
        if tensor.is_label_set and get_image_id(tensor.array_id) == image_id
    ]


def list_pending_uploads(connection: Connection) -> list[TensorEntry]:
    """Return the uploads in progress. Other servers list an upload only once it is ready."""
    if not connection.supports(extensions.LIVE_CATALOG):
        return []
    rows = run_query(
        connection,
        "SELECT array_id, dim_labels, shape, dtype, source_url FROM uploads"
        f" LEFT JOIN sources USING (source_id) ORDER BY created_at LIMIT {_MAX_PENDING_UPLOADS}",
    )
    entries = (_parse_tensor_entry(row, row["source_url"] or "") for row in rows.to_pylist())
    return [entry for entry in entries if entry]


def parse_source_row(connection: Connection, row: dict[str, Any]) -> SourceEntry:
    """Convert a row of the table `sources`."""
    try:
        url = row["source_url"] or row["source_id"]
        display_name = row.get("display_name") or ""
        columns = (row["tensors"], row.get("image_names"), row.get("pixel_sizes"))
        set_ids = {entry["array_id"]: entry["set_id"] for entry in row.get("label_versions") or ()}
        entries = (
            _parse_tensor_entry(
                tensor
                | {"name": name, "pixel_size": size, "set_id": set_ids.get(tensor["array_id"])},
                url,
                display_name,
            )
            for tensor, name, size in zip_longest(*(column or () for column in columns))
        )
        virtual_entries = (
            _parse_tensor_entry(
                tensor | {"name": _VIRTUAL_NAMES.get(get_field(tensor["array_id"]))},
                url,
                display_name,
            )
            for tensor in row.get("virtual_tensors") or ()
        )
        is_resolved = row.get("is_resolved") is not False
        return SourceEntry(
            row["source_id"],
            url,
            row["source_type"],
            tuple(entry for entry in entries if entry),
            None if is_resolved else row.get("unresolved_reason") or "needs_recall",
            row.get("unresolved_error"),
            display_name,
            row.get("file_bytes"),
            tuple(filter(None, virtual_entries)),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise connection.make_protocol_error(
            f"a catalog row has missing or mistyped columns ({error!r})"
        ) from error


def _parse_tensor_entry(
    fields: dict[str, Any], source_url: str, display_name: str = ""
) -> TensorEntry | None:
    """Return None for a tensor whose dtype is not numeric."""
    try:
        dtype = to_native_dtype(parse_dtype(fields["dtype"] or ""))
    except ValueError:
        return None
    array_id = fields["array_id"]
    name = "/".join(
        filter(None, [display_name or source_urls.get_source_name(source_url), get_field(array_id)])
    )
    dim_labels, shape = tuple(fields["dim_labels"] or ()), tuple(fields["shape"] or ())
    return TensorEntry(
        array_id,
        name,
        source_url,
        dim_labels,
        shape,
        dtype,
        fields.get("name") or "",
        fields.get("pixel_size"),
        fields.get("set_id") or "",
    )
