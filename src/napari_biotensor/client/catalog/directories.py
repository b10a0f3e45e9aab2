"""Paged listings of a catalog's directories and search results, in natural order."""

from napari_biotensor.client.catalog.queries import run_query
from napari_biotensor.client.catalog.search import (
    SourceMatch,
    build_match_columns,
    build_source_condition,
    parse_match_row,
)
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.protocol import extensions, source_index
from napari_biotensor.protocol.source_index import SEPARATOR, DirectoryEntry, quote_sql_string

ROOT_KEY = ""


def is_within(key: str, ancestor_key: str) -> bool:
    """Return whether the directory `key` is `ancestor_key` or one of its descendants."""
    return ancestor_key == ROOT_KEY or f"{key}{SEPARATOR}".startswith(f"{ancestor_key}{SEPARATOR}")


def list_subdirectories(
    connection: Connection, key: str, offset: int, limit: int
) -> list[DirectoryEntry]:
    """Return a page of the subdirectories of the directory `key`."""
    query = source_index.build_subdirectory_query(_get_index_sql(connection), key)
    order = f"{source_index.build_natural_key_sql('segment')}, segment"
    rows = run_query(connection, f"{query} ORDER BY {order} LIMIT {limit} OFFSET {offset}")
    return [source_index.parse_subdirectory_row(row, key) for row in rows.to_pylist()]


def list_directory_sources(
    connection: Connection, key: str, offset: int, limit: int
) -> list[SourceMatch]:
    """Return a page of the sources in the directory `key`."""
    return _fetch_page(connection, f"folder = {quote_sql_string(key)}", "", offset, limit)


def search_sources(
    connection: Connection, search: str, offset: int, limit: int
) -> list[SourceMatch]:
    """Return a page of the sources that match `search`."""
    return _fetch_page(connection, build_source_condition("words", search), search, offset, limit)


def _fetch_page(
    connection: Connection, condition: str, search: str, offset: int, limit: int
) -> list[SourceMatch]:
    page = (
        f"SELECT source_id, place FROM {_get_index_sql(connection)} WHERE {condition}"
        f" ORDER BY place, source_id LIMIT {limit} OFFSET {offset}"
    )
    columns = build_match_columns(connection, search)
    rows = run_query(
        connection,
        f"SELECT {columns} FROM sources JOIN ({page}) USING (source_id) ORDER BY place, source_id",
    )
    return [parse_match_row(connection, row) for row in rows.to_pylist()]


def _get_index_sql(connection: Connection) -> str:
    if connection.supports(extensions.SOURCE_INDEX):
        return source_index.TABLE_NAME
    return f"({source_index.build_index_query()})"
