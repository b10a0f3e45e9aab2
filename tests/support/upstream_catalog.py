"""The upstream server's catalog: SQL queries and directory listings."""

import re
from datetime import datetime

import duckdb
import pyarrow as pa

from tests.support.upstream_reads import make_server_error

_CREATE_SOURCES_SQL = """CREATE TABLE sources (
    source_id VARCHAR, source_url VARCHAR, source_type VARCHAR, indexed_at TIMESTAMP,
    metadata_json VARCHAR, is_resolved BOOLEAN, unresolved_reason VARCHAR,
    unresolved_error VARCHAR,
    tensors STRUCT(array_id VARCHAR, dim_labels VARCHAR[], shape BIGINT[], dtype VARCHAR)[])"""
_CREATE_SOURCE_TREE_SQL = (
    "CREATE TABLE source_tree (source_id VARCHAR, dir VARCHAR, name VARCHAR, visible BOOLEAN)"
)


def run_query(sql, rows, has_tree, max_rows):
    """Run `sql` on a catalog whose table `sources` contains `rows`."""
    with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as database:
        database.execute(_CREATE_SOURCES_SQL)
        _insert_rows(database, "sources", [row | {"indexed_at": datetime.now()} for row in rows])
        if has_tree:
            database.execute(_CREATE_SOURCE_TREE_SQL)
            _insert_rows(database, "source_tree", list(map(_to_tree_row, rows)))
        else:
            database.execute("ALTER TABLE sources DROP unresolved_reason")
            database.execute("ALTER TABLE sources DROP unresolved_error")
        try:
            statement_types = [statement.type for statement in database.extract_statements(sql)]
            if statement_types != [duckdb.StatementType.SELECT]:
                raise make_server_error("Only SELECT is allowed")
            table = database.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            raise make_server_error(str(error)[:500]) from None
    metadata = {
        "truncated": table.num_rows > max_rows,
        "total_rows": table.num_rows,
        "returned_rows": min(table.num_rows, max_rows),
        "total_sources": len(rows),
        "query_elapsed_ms": 0,
    }
    return table[:max_rows].replace_schema_metadata(
        {name: str(value) for name, value in metadata.items()}
    )


def list_children(rows, key="", limit=2000):
    """Return the reply to `catalog_children` for the directory `key`."""
    parent_path = key.split("\x01") if key else []
    # Pairs of a directory path relative to `parent_path` and a row of `source_tree`.
    descendants = [
        (row["dir"].split("\x01")[len(parent_path) :] if row["dir"] else [], row)
        for row in map(_to_tree_row, rows)
        if row["visible"] and row["dir"].split("\x01")[: len(parent_path)] == parent_path
    ]
    directories = []
    for first_segment in sorted({path[0] for path, _ in descendants if path}, key=str.encode):
        paths = [path for path, _ in descendants if path[:1] == [first_segment]]
        common_prefix = []
        for segments in zip(*paths, strict=False):
            if len(set(segments)) > 1:
                break
            common_prefix.append(segments[0])
        name = "/".join(common_prefix).replace("\x02", "://")
        directories.append({"name": name, "key": "\x01".join(parent_path + common_prefix)})
    sources = [
        {"name": row["name"], "source_id": row["source_id"]}
        for path, row in descendants
        if not path
    ]
    sources.sort(key=lambda source: source["name"].encode())
    return {
        "key": key,
        "folders": directories[:limit],
        "sources": sources[: max(0, limit - len(directories))],
        "truncated": len(directories) + len(sources) > limit,
    }


def _to_tree_row(row):
    url = re.sub(r"^(file:///|dnd://)", "", row["source_url"]).replace("://", "\x02")
    *directories, name = url.split("/")
    return {
        "source_id": row["source_id"],
        "dir": "\x01".join(directories),
        "name": name.replace("\x02", "://"),
        "visible": bool(row["tensors"]) or not row["is_resolved"],
    }


def _insert_rows(database, table, rows):
    schema = database.table(table).to_arrow_table().schema
    database.from_arrow(pa.Table.from_pylist(rows, schema)).insert_into(table)
