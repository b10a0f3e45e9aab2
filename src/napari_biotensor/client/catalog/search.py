"""Catalog search: sources whose path or tensor names contain every word."""

import time
from dataclasses import dataclass
from typing import Any

from napari_biotensor.client.catalog.queries import (
    SOURCE_COLUMNS_SQL,
    SourceEntry,
    TensorEntry,
    parse_source_row,
    run_query,
)
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.protocol import extensions, source_index
from napari_biotensor.protocol.array_ids import get_source_id
from napari_biotensor.protocol.source_index import quote_sql_string

_PAGE_SIZE = 20_000
_SCAN_POLL_INTERVAL = 0.05


@dataclass(frozen=True)
class SourceMatch:
    """A source that matches a search, and those of its tensors that match by themselves."""

    source: SourceEntry
    tensors: tuple[TensorEntry, ...]


def search_catalog(
    connection: Connection, search: str, *, source_id: str = "", wait: bool = True
) -> list[SourceMatch]:
    """Return all matches in natural order, or only that of the source `source_id`.

    With `wait`, the server's first scan is waited for, so that the result is complete.
    """
    if wait:
        wait_for_first_scan(connection)
    if source_id:
        condition = f"source_id = {quote_sql_string(source_id)}"
    else:
        has_names = connection.supports(extensions.DISPLAY_NAMES)
        condition = build_source_condition(source_index.build_search_text_sql(has_names), search)
    sort_key = source_index.build_natural_key_sql("coalesce(source_url, source_id)")
    rows: list[dict[str, Any]] = []
    last_id = ""
    # Paged, because servers truncate large results.
    while page := run_query(
        connection,
        f"SELECT {build_match_columns(connection, search)}, {sort_key} AS sort_key FROM sources"
        f" WHERE source_id > {quote_sql_string(last_id)} AND ({condition})"
        f" ORDER BY source_id LIMIT {_PAGE_SIZE}",
    ):
        rows += page.to_pylist()
        is_untruncated = (page.schema.metadata or {}).get(b"truncated") == b"False"
        page_last_id = str(rows[-1].get("source_id", ""))
        if page_last_id <= last_id or (is_untruncated and len(page) < _PAGE_SIZE):
            break
        last_id = page_last_id
    rows.sort(key=lambda row: str(row.get("sort_key")))
    return [parse_match_row(connection, row) for row in rows]


def wait_for_first_scan(connection: Connection) -> None:
    while _is_first_scan_running(connection.fetch_health()):
        time.sleep(_SCAN_POLL_INTERVAL)


def build_source_condition(search_text_sql: str, search: str) -> str:
    """Return the SQL condition under which a source matches `search`."""
    source_id = quote_sql_string(get_source_id(search.strip()))
    return f"{source_index.build_match_sql(search_text_sql, search)} OR source_id = {source_id}"


def build_match_columns(connection: Connection, search: str) -> str:
    """Return the columns of `sources` that `parse_match_row` needs."""
    if not search.strip():
        return SOURCE_COLUMNS_SQL
    has_names = connection.supports(extensions.DISPLAY_NAMES)
    text_sql = source_index.build_search_text_sql(has_names, "[entry]")
    has_words = source_index.build_match_sql(text_sql, search)
    has_id = f"{quote_sql_string(search.strip())} IN (source_id, entry.array_id)"
    matching_ids = f"[entry.array_id FOR entry IN tensors IF {has_words} OR {has_id}]"
    return f"{SOURCE_COLUMNS_SQL}, {matching_ids} AS matching_ids"


def parse_match_row(connection: Connection, row: dict[str, Any]) -> SourceMatch:
    """Convert a row that has the columns of `build_match_columns`."""
    source = parse_source_row(connection, row)
    if "matching_ids" not in row:
        return SourceMatch(source, source.tensors)
    matching_ids = set(row["matching_ids"] or ())
    return SourceMatch(
        source, tuple(tensor for tensor in source.tensors if tensor.array_id in matching_ids)
    )


def _is_first_scan_running(health: dict[str, Any]) -> bool:
    has_finished = health.get("last_full_scan_finished_at")
    return bool(health.get("full_scan_in_progress")) and not has_finished
