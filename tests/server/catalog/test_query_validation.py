"""Rejection of SQL that writes, reads files or server state, or builds very large values."""

import pytest

import napari_biotensor as bt


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM sources",
        "SELECT 1; DROP TABLE sources",
        "WITH deleted AS (DELETE FROM sources RETURNING *) SELECT * FROM deleted",
        "CREATE TABLE t AS SELECT 1",
        "SET enable_external_access = true",
        "PRAGMA database_list",
        "SELECT * FROM duckdb_settings()",
        "SELECT current_setting('home_directory')",
        "SELECT * FROM read_text('{file}')",
        "SELECT * FROM '{file}'",
        "COPY sources TO '{file}'",
        "SELECT repeat('x', 2000000000)",
        "SELECT replace(replace('a', 'a', '" + "a" * 99 + "'), 'a', '" + "a" * 99 + "')",
        "SELECT replace(source_url, 'a', source_url) FROM sources",
        "WITH RECURSIVE t(s) AS (SELECT 'a' UNION ALL SELECT s || s FROM t) SELECT * FROM t",
        "SELECT " + "1 + " * 30_000 + "1",
    ],
    ids=lambda query: query[:40],
)
def test_disallowed_query_is_rejected_without_side_effects(writable_server, tmp_path, query):
    file = tmp_path / "private.csv"
    file.write_text("a\n1\n")
    with pytest.raises(bt.InvalidRequestError, match="refused"):
        writable_server.client.query(query.format(file=file))
    assert len(writable_server.client.tensors()) == 2
    assert file.read_text() == "a\n1\n"
