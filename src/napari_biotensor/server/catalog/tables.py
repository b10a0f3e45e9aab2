"""The catalog's tables. DuckDB holds a copy of the rows, which is updated before each query."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from napari_biotensor.protocol import roi_rows, source_index
from napari_biotensor.server.workers.pool import WorkerPool

if TYPE_CHECKING:
    from napari_biotensor.server.catalog.database import CatalogDatabase

TableRow = dict[str, Any]

_TEXT = pa.string()
_TIMESTAMP = pa.timestamp("us")
_TENSOR = pa.struct(
    {
        "array_id": _TEXT,
        "dim_labels": pa.list_(_TEXT),
        "shape": pa.list_(pa.int64()),
        "dtype": _TEXT,
    }
)
SCHEMAS = {
    "decode_rates": pa.schema(
        {"array_id": _TEXT, "mbps": pa.float64(), "samples": pa.int64(), "updated_at": _TIMESTAMP}
    ),
    # `folder` holds the key of the source's directory, `place` the natural sort key of its path,
    # and `words` the normalized text that a search matches.
    source_index.TABLE_NAME: pa.schema(
        {"source_id": _TEXT, "folder": _TEXT, "place": _TEXT, "words": _TEXT}
    ),
    "rois": pa.schema(
        {
            **dict.fromkeys(("roi_id", "array_id", "source_id", "source_url", "set_name"), _TEXT),
            **dict.fromkeys(("label", "shape_kind"), _TEXT),
            "plane": roi_rows.PLANE_TYPE,
            "bbox": pa.list_(pa.float64(), 4),
            **dict.fromkeys(("geometry", "props_json", "drawn_against_version"), _TEXT),
            "rev": pa.int64(),
            **dict.fromkeys(("created_at", "updated_at", "last_seen_at"), _TIMESTAMP),
        }
    ),
    # Also lists the read-only sets in image files, which `rois` does not.
    "roi_sets": pa.schema(
        {**dict.fromkeys(("array_id", "source_id", "set_name"), _TEXT), "count": pa.int64()}
    ),
    "source_tree": pa.schema(
        {"source_id": _TEXT, "dir": _TEXT, "name": _TEXT, "visible": pa.bool_()}
    ),
    "sources": pa.schema(
        {
            "source_id": _TEXT,
            "source_url": _TEXT,
            "source_type": _TEXT,
            "indexed_at": _TIMESTAMP,
            "metadata_json": _TEXT,
            "is_resolved": pa.bool_(),
            "unresolved_reason": _TEXT,
            "unresolved_error": _TEXT,
            "tensors": pa.list_(_TENSOR),
            "display_name": _TEXT,
            "virtual_tensors": pa.list_(_TENSOR),
            "file_bytes": pa.int64(),
            # These two have an entry for each of the file's own `tensors`.
            "image_names": pa.list_(_TEXT),
            "pixel_sizes": pa.list_(pa.float64()),
            "label_versions": pa.list_(pa.struct({"array_id": _TEXT, "set_id": _TEXT})),
        }
    ),
    "uploads": pa.schema(
        {
            "array_id": _TEXT,
            "source_id": _TEXT,
            "dim_labels": pa.list_(_TEXT),
            "shape": pa.list_(pa.int64()),
            "dtype": _TEXT,
            "state": _TEXT,
            "expected_chunks": pa.int64(),
            "uploaded_chunks": pa.int64(),
            "created_at": _TIMESTAMP,
            "expires_at": _TIMESTAMP,
        }
    ),
}


class CatalogTables:
    """The tables in DuckDB. Changes to sources are buffered, and flushed before each query."""

    def __init__(self, workers: WorkerPool) -> None:
        self._workers = workers
        self._lock = RLock()
        self._source_ids: set[str] = set()
        self._instance_id = secrets.token_hex(4)
        self._write_count = 0
        # By source id. None marks a removed source.
        self._buffered_rows: dict[str, TableRow | None] = {}
        self._table_versions: dict[str, str] = {}

    @property
    def generation(self) -> str:
        """A value that changes with every change to a source."""
        return f"{self._instance_id}.{self._write_count}"

    @property
    def source_count(self) -> int:
        return len(self._source_ids)

    def put_source(self, source_id: str, row: TableRow | None) -> None:
        """Add or replace a source's row. None removes it."""
        with self._lock:
            self._buffered_rows[source_id] = row
            if row:
                self._source_ids.add(source_id)
            else:
                self._source_ids.discard(source_id)
            self._write_count += 1

    def replace_rows(
        self, table: str, rows: Iterable[TableRow], version: str | None = None
    ) -> None:
        """Replace all rows of `table`, unless it already holds this `version` of them."""
        version = version or secrets.token_hex(8)
        with self._lock:
            if self._table_versions.get(table) != version:
                self._database.replace_table(table, _to_arrow_table(table, rows))
                self._table_versions[table] = version

    def flush_changes(self) -> None:
        """Write the buffered source rows to DuckDB."""
        with self._lock:
            database = self._database
            if not self._buffered_rows:
                return
            with database.connection.cursor() as cursor:
                cursor.register("changed_ids", pa.table({"source_id": list(self._buffered_rows)}))
                new_rows = filter(None, self._buffered_rows.values())
                cursor.register("new_sources", _to_arrow_table("sources", new_rows))
                cursor.begin()
                for table, query in (
                    ("sources", "FROM new_sources"),
                    ("source_tree", source_index.build_tree_query("new_sources")),
                    (
                        source_index.TABLE_NAME,
                        source_index.build_index_query("new_sources", has_names=True),
                    ),
                ):
                    cursor.execute(f"DELETE FROM {table} WHERE source_id IN (FROM changed_ids)")
                    cursor.execute(f"INSERT INTO {table} {query}")
                cursor.commit()
            self._buffered_rows = {}

    def run_query(self, sql: str, prepare_tables: Callable[[Collection[str]], None]) -> pa.Table:
        """Run a client's `sql`, after calling `prepare_tables` with the tables that it reads."""
        from napari_biotensor.server.catalog.database import QUERY_TIMEOUT
        from napari_biotensor.server.catalog.isolated_query import run_isolated_select

        start_time = time.perf_counter()
        with self._lock:
            self.flush_changes()
            generation, source_count = self.generation, self.source_count
        query = self._database.validate_select(sql)
        prepare_tables(query.table_names)
        if query.is_interruptible:
            table, total_rows = self._database.run_select(sql, QUERY_TIMEOUT)
        else:
            versions = {
                name: self._table_versions.get(name, generation) for name in query.table_names
            }
            table, total_rows = run_isolated_select(
                self._workers, self._database, versions, sql, QUERY_TIMEOUT
            )
        metadata = {
            "truncated": total_rows > table.num_rows,
            "total_rows": total_rows,
            "returned_rows": table.num_rows,
            "total_sources": source_count,
            "catalog_generation": generation,
            "query_elapsed_ms": round((time.perf_counter() - start_time) * 1000),
        }
        return table.replace_schema_metadata({key: str(value) for key, value in metadata.items()})

    def list_children(self, key: str, limit: int) -> dict[str, Any]:
        """Return up to `limit` subdirectories and sources of `key`, each in byte order."""
        self.flush_changes()
        directory_query = source_index.build_subdirectory_query(source_index.TABLE_NAME, key)
        source_query = (
            "SELECT name, source_id FROM source_tree"
            f" WHERE visible AND dir = {source_index.quote_sql_string(key)}"
        )
        with self._database.connection.cursor() as cursor:
            # One more row than the limit shows whether the listing is truncated.
            directory_rows, source_rows = (
                cursor.sql(f"{query} ORDER BY ALL LIMIT {limit + 1}").to_arrow_table().to_pylist()
                for query in (directory_query, source_query)
            )
        entries = [source_index.parse_subdirectory_row(row, key) for row in directory_rows[:limit]]
        return {
            "key": key,
            "folders": [{"name": entry.name, "key": entry.key} for entry in entries],
            "sources": source_rows[: limit - len(entries)],
            "truncated": len(directory_rows) + len(source_rows) > limit,
        }

    @cached_property
    def _database(self) -> "CatalogDatabase":
        # DuckDB is slow to import, and a server that only serves pixels never needs it.
        from napari_biotensor.server.catalog.database import CatalogDatabase

        return CatalogDatabase(SCHEMAS)


def _to_arrow_table(table: str, rows: Iterable[TableRow]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), SCHEMAS[table])
