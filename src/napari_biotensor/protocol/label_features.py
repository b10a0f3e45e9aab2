"""The feature table of a label set: a row for each label, whose value is in the column "index"."""

import json
import os
from typing import Any

import pyarrow as pa

from napari_biotensor.core.metadata.coercion import as_list, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.table_streams import MAX_TABLE_BYTES

INDEX_COLUMN = "index"
# A longer table is kept out of the metadata, which is read whenever the label set is opened.
MAX_INLINE_ROWS = 10_000
_VALUE_KEY = "label-value"


def to_feature_table(features: Any) -> tuple[pa.Table, list[str]]:
    """Convert a table, a data frame or a dict of columns, and name those that became text."""
    if isinstance(features, pa.Table):  # The command line cannot import pandas.
        return validate_features(features), []

    import pandas as pd

    try:
        frame = pd.DataFrame(features)
    except (ValueError, TypeError) as error:
        raise _make_features_error(
            f"be a table; got {type(features).__name__} ({error})"
        ) from error
    if frame.index.name == INDEX_COLUMN and INDEX_COLUMN not in frame:
        frame = frame.reset_index()
    columns, text_names = [], []
    for name, values in frame.items():
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            columns.append(
                pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)
            )
            text_names.append(str(name))
    return validate_features(pa.table(columns, list(map(str, frame.columns)))), text_names


def validate_features(table: pa.Table) -> pa.Table:
    """Return `table` with an integer index. Raise `InvalidRequestError` if it is not valid."""
    names = table.column_names
    if INDEX_COLUMN not in names or len(set(names)) < len(names):
        raise _make_features_error(
            f"have distinct column names, and the label of each row in a column {INDEX_COLUMN!r}; "
            f"got the columns {names!r:.200}"
        )
    if table.nbytes > MAX_TABLE_BYTES:
        raise _make_features_error(f"take at most 1 GiB; got {table.nbytes:,} bytes")
    index = table[INDEX_COLUMN]
    try:
        index = index if pa.types.is_integer(index.type) else index.cast(pa.int64())
    except pa.ArrowException as error:
        raise _make_features_error(f"have integers in the column {INDEX_COLUMN!r}") from error
    if index.null_count or len(index.unique()) < len(index):
        raise _make_features_error(f"have another label in each row of the column {INDEX_COLUMN!r}")
    return table.set_column(names.index(INDEX_COLUMN), INDEX_COLUMN, index)


def list_properties(metadata: Metadata) -> list[Any]:
    return as_list(get_nested(metadata, "image-label", "properties"))


def has_feature_file(path: str, metadata: Metadata) -> bool:
    """Return whether the file `path` has the features, and not `properties`, which others edit."""
    return os.path.isfile(path) and not list_properties(metadata)


def from_properties(metadata: Metadata) -> pa.Table | None:
    """Return the OME-Zarr `properties` in `metadata` as a table, or None if there are none."""
    entries = {
        entry[_VALUE_KEY]: entry
        for entry in list_properties(metadata)
        if type(get_nested(entry, _VALUE_KEY)) is int and abs(entry[_VALUE_KEY]) < 2**63
    }
    columns = {INDEX_COLUMN: pa.array(entries, pa.int64())}
    for name in dict.fromkeys(key for entry in entries.values() for key in entry):
        values = [entry.get(name) for entry in entries.values()]
        try:
            column = pa.array(values)
        except (pa.ArrowException, OverflowError):  # Its values have several types.
            column = pa.array([None if value is None else str(value) for value in values])
        if name != _VALUE_KEY:
            columns[f"{name} (property)" if name == INDEX_COLUMN else name] = column
    return pa.table(columns) if entries else None


def to_properties(table: pa.Table) -> list[Metadata] | None:
    """Return `table` as OME-Zarr `properties`, or None if it is too long or is not valid JSON."""
    if len(table) > MAX_INLINE_ROWS or _VALUE_KEY in table.column_names:
        return None
    properties = [
        {_VALUE_KEY: row.pop(INDEX_COLUMN)} | {k: v for k, v in row.items() if v is not None}
        for row in table.to_pylist()
    ]
    try:
        json.dumps(properties, allow_nan=False)
    except (TypeError, ValueError):
        return None
    return properties


def _make_features_error(requirement: str) -> InvalidRequestError:
    return InvalidRequestError(f"features must {requirement}.", "bad_features")
