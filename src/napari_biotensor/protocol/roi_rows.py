"""Annotations as the protocol's Arrow rows, whose geometry is JSON."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import repeat
from operator import attrgetter
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.roi_geometry import (
    format_geometry,
    get_plain_point,
    make_roi_error,
    parse_geometry,
    to_json,
)
from napari_biotensor.protocol.rois import DEFAULT_SET, Roi

PLANE_TYPE = pa.map_(pa.uint32(), pa.uint32())
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("roi_id", "array_id", "set_name", "label", "geometry"), pa.string()),
        "plane": PLANE_TYPE,
        "props_json": pa.string(),
        "drawn_against_version": pa.binary(),
        **dict.fromkeys(("rev", "created_at_unix_ms", "updated_at_unix_ms"), pa.int64()),
    }
)
# The key in the schema's metadata under which the bundled server lists the tensor's axes.
DIM_LABELS_KEY = b"dim_labels"
# The columns, in the order of the arguments of `Roi`.
_ROI_COLUMNS = [field.name for field in fields(Roi) if field.name in SCHEMA.names]


def from_rois(array_id: str, rois: Sequence[Roi]) -> pa.RecordBatch:
    """Convert annotations to rows."""
    try:
        geometries = [to_json(roi.geometry) for roi in rois]
        for geometry in geometries:
            # NaN is written as null, which a server would read as 0.
            if ":null" in geometry and _has_null_coordinate(orjson.loads(geometry)):
                raise make_roi_error("its geometry has a value that is not finite")
        return _build_batch(array_id, rois, geometries)
    except (TypeError, OverflowError, pa.ArrowException) as error:
        cause = error.__cause__ or error
        raise make_roi_error(f"one of its fields has an invalid value ({cause})") from error


def from_messages(array_id: str, messages: Sequence[wire_pb2.RoiAnnotation]) -> pa.RecordBatch:
    return _build_batch(array_id, messages, [format_geometry(message.roi) for message in messages])


def to_rois(rows: pa.Table | pa.RecordBatch, dim_labels: tuple[str, ...] = ()) -> list[Roi]:
    """Convert rows to annotations. Raise ValueError if they do not match `SCHEMA`."""
    return list(map(Roi, *_read_columns(rows, _ROI_COLUMNS), repeat(dim_labels)))


def to_messages(array_id: str, rows: pa.RecordBatch) -> list[wire_pb2.RoiAnnotation]:
    """Return the message of each row, without its timestamps, after validating its geometry."""
    names = ["geometry", "set_name", "label", "plane", "props_json", "roi_id", "rev"]
    columns = _read_columns(rows, [*names, "drawn_against_version"])
    # The messages of one parent share their memory, which makes them quicker to create.
    messages = wire_pb2.RoiPutResult().stored
    for geometry, set_name, label, plane, props, roi_id, rev, version in zip(*columns, strict=True):
        messages.add(
            roi_id=roi_id,
            array_id=array_id,
            set_name=set_name,
            label=label,
            roi=geometry if get_plain_point(geometry) else parse_geometry(geometry),
            plane=plane or None,
            props_json=props,
            drawn_against_version=version,
            rev=rev,
        )
    return list(messages)


def _build_batch(
    array_id: str, items: Sequence[Roi | wire_pb2.RoiAnnotation], geometries: list[str]
) -> pa.RecordBatch:
    columns: dict[str, list[Any]] = {
        "array_id": [array_id] * len(items),
        "geometry": geometries,
        "plane": [dict(item.plane) if item.plane else () for item in items],
        "drawn_against_version": [item.drawn_against_version or None for item in items],
    }
    for name in set(SCHEMA.names) - columns.keys():
        columns[name] = list(map(attrgetter(name), items))
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


def _read_columns(rows: pa.Table | pa.RecordBatch, names: Sequence[str]) -> list[list[Any]]:
    try:
        return [_read_column(rows, name) for name in names]
    except (pa.ArrowException, KeyError, TypeError) as error:
        raise ValueError("the rows do not match the annotation schema") from error


def _read_column(rows: pa.Table | pa.RecordBatch, name: str) -> list[Any]:
    """Return the values of a column, with the default for any that is missing."""
    column_type = SCHEMA.field(name).type
    is_present = name in rows.column_names
    column = rows[name].cast(column_type) if is_present else pa.nulls(len(rows), column_type)
    if name == "plane":
        entries = column.cast(pa.list_(column_type.field(0)))
        if not pc.any(pc.greater(pc.list_value_length(entries), 0)).as_py():
            return [{} for _ in range(len(rows))]
        return [dict(items or ()) for items in column.to_pylist()]
    values = column.fill_null(0 if column_type == pa.int64() else "")
    values = values.to_numpy(zero_copy_only=False).tolist()
    if name == "geometry":
        return [dict(orjson.loads(value or "{}")) for value in values]
    if name in ("set_name", "drawn_against_version"):
        default = DEFAULT_SET if name == "set_name" else None
        return [value or default for value in values]
    return list(values)


def _has_null_coordinate(value: object) -> bool:
    if isinstance(value, dict):
        numbers = (value.get(key, 0) for key in ("x", "y", "rotation", "width"))
        return None in numbers or any(map(_has_null_coordinate, value.values()))
    return isinstance(value, list) and any(map(_has_null_coordinate, value))
