"""Read and write the feature table of a label set."""

import pyarrow as pa

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transport.connection import BULK_TIMEOUT, Connection
from napari_biotensor.protocol import label_features, wire_pb2
from napari_biotensor.protocol.label_features import INDEX_COLUMN


def fetch_features(connection: Connection, info: TensorInfo) -> pa.Table | None:
    """Return the table of a label set, or None if it has none. `info` must include the metadata."""
    if not info.feature_count:
        return label_features.from_properties(info.metadata)
    ticket = wire_pb2.TensorTicket(features_of=info.array_id).SerializeToString()
    is_long = info.feature_count > label_features.MAX_INLINE_ROWS
    return connection.fetch_table(
        ticket, BULK_TIMEOUT if is_long else None
    ).replace_schema_metadata()


def put_features(connection: Connection, target: TensorInfo, table: pa.Table) -> None:
    """Store the table of the pending upload `target`."""
    command = wire_pb2.PutCommand(
        features_of=target.array_id, content_version=target.content_version
    )
    connection.put_batch(command, table, compress=not connection.is_own_server)


def merge_features(base: pa.Table, rows: pa.Table) -> pa.Table:
    """Return `base` with `rows` in place of those of the same labels; `base` if they are equal."""
    import pandas as pd

    # As Python objects, integers keep all their digits beside missing values.
    old, new = (
        table.to_pandas(integer_object_nulls=True).set_index(INDEX_COLUMN) for table in (base, rows)
    )
    if new.index.isin(old.index).all() and old.loc[new.index].equals(new):
        return base
    is_retained = ~old.index.isin(new.index)
    try:
        merged = pa.concat_tables([base.filter(is_retained), rows], promote_options="permissive")
    except pa.ArrowException:  # A column has incompatible types, and becomes text.
        frame = pd.concat([old[is_retained].astype(object), new.astype(object)])
        return label_features.to_feature_table(frame.sort_index())[0]
    return label_features.validate_features(merged.sort_by(INDEX_COLUMN))
