"""Queries that may not react to an interrupt. They run on a copy of the tables in a worker."""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa

from napari_biotensor.server.catalog.database import CatalogDatabase, make_timeout_error
from napari_biotensor.server.catalog.query_validation import make_query_error
from napari_biotensor.server.catalog.tables import SCHEMAS
from napari_biotensor.server.workers.pool import (
    TimeLimits,
    WorkerCrashError,
    WorkerPool,
    WorkerTimeoutError,
)

# In a worker: the version of each table that it has loaded.
_loaded_versions: dict[str, str] = {}


def run_isolated_select(
    workers: WorkerPool,
    database: CatalogDatabase,
    versions: Mapping[str, str],
    sql: str,
    timeout: float,
) -> tuple[pa.Table, int]:
    """Return the result of `run_select`. `versions` names each table that `sql` reads."""
    limits = TimeLimits(timeout, timeout)
    try:
        result = workers.run_call(limits, _run_select, sql, timeout, versions, {})
        if result is None:
            tables = {name: database.read_table(name) for name in versions}
            result = workers.run_call(limits, _run_select, sql, timeout, versions, tables)
    except WorkerTimeoutError:
        raise make_timeout_error(timeout) from None
    except WorkerCrashError:
        raise make_query_error("it crashed the database, or used all memory") from None
    assert result
    return result


def _run_select(
    sql: str, timeout: float, versions: Mapping[str, str], tables: Mapping[str, pa.Table]
) -> tuple[pa.Table, int] | None:
    """In a worker: load `tables` and run `sql`, or return None if a table is out of date."""
    database = _get_worker_database()
    for name, table in tables.items():
        database.replace_table(name, table)
        _loaded_versions[name] = versions[name]
    return (
        database.run_select(sql, timeout) if versions.items() <= _loaded_versions.items() else None
    )


@cache
def _get_worker_database() -> CatalogDatabase:
    return CatalogDatabase(SCHEMAS)
