"""An in-memory DuckDB database that the server writes and clients can only read.

No single measure suffices: DuckDB's settings permit DELETE, a DELETE inside WITH parses as a
SELECT, and a read-only transaction still exposes settings and paths.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Timer

import duckdb
import pyarrow as pa

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.table_streams import collect_batches
from napari_biotensor.server.catalog.query_validation import (
    ValidatedQuery,
    make_query_error,
    validate_query,
)

MAX_ROWS = 100_000
MAX_RESULT_BYTES = 512 * 2**20
QUERY_TIMEOUT = 10.0
_ROWS_PER_BATCH = 2048

_SETTINGS: dict[str, str | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "enable_external_access": False,
    "temp_directory": "",
    "memory_limit": "4GB",
    "threads": 2,
    "lock_configuration": True,
}


class CatalogDatabase:
    """The database, with an empty table for each of `schemas`."""

    def __init__(self, schemas: Mapping[str, pa.Schema]) -> None:
        self.connection = duckdb.connect(config=dict(_SETTINGS))
        self._table_names = list(schemas)
        views = self.connection.execute("SELECT view_name FROM duckdb_views()").fetchall()
        self._system_views = {name.lower() for (name,) in views}
        for name, schema in schemas.items():
            self.connection.from_arrow(schema.empty_table()).create(name)

    def validate_select(self, sql: str) -> ValidatedQuery:
        """Raise if a client may not run `sql`."""
        with self._open_cursor(QUERY_TIMEOUT) as cursor:
            return validate_query(cursor, sql, self._table_names, self._system_views)

    def read_table(self, name: str) -> pa.Table:
        with self.connection.cursor() as cursor:
            return cursor.table(name).to_arrow_table()

    def replace_table(self, name: str, rows: pa.Table) -> None:
        with self.connection.cursor() as cursor:
            cursor.begin()
            cursor.execute(f"DELETE FROM {name}")
            cursor.from_arrow(rows).insert_into(name)
            cursor.commit()

    def run_select(self, sql: str, timeout: float) -> tuple[pa.Table, int]:
        """Run validated `sql`. Return its first `MAX_ROWS` rows, and its total row count."""
        with self._open_cursor(timeout) as cursor:
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            query = cursor.sql(sql)
            reader = query.limit(MAX_ROWS + 1).to_arrow_reader(_ROWS_PER_BATCH)
            size_error = make_query_error(f"its result is larger than {MAX_RESULT_BYTES >> 20} MiB")
            table = collect_batches(reader, reader.schema, MAX_RESULT_BYTES, size_error)
            if table.num_rows <= MAX_ROWS:
                return table, table.num_rows
            return table.slice(0, MAX_ROWS), query.aggregate("count(*)").fetchall()[0][0]

    @contextmanager
    def _open_cursor(self, timeout: float) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a cursor that is interrupted after `timeout` seconds, and translate its errors."""
        with self.connection.cursor() as cursor:
            timer = Timer(timeout, cursor.interrupt)
            timer.daemon = True
            timer.start()
            try:
                yield cursor
            except (duckdb.Error, OSError, RecursionError) as error:
                if timer.finished.is_set() or isinstance(error, duckdb.InterruptException):
                    raise make_timeout_error(timeout) from error
                raise make_query_error(str(error).partition("\n")[0].rstrip(".!")) from error
            finally:
                timer.cancel()


def make_timeout_error(timeout: float) -> InvalidRequestError:
    return make_query_error(f"it ran for more than {timeout:g} seconds")
