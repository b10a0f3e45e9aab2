"""Which queries run in a worker process, and that none outlasts its limit."""

import numpy as np
import psutil
import pytest

import napari_biotensor as bt
from napari_biotensor.client.annotations import count_rois_by_set
from napari_biotensor.client.catalog import directories, queries
from napari_biotensor.server.catalog import database, isolated_query
from napari_biotensor.server.catalog.tables import SCHEMAS
from tests.support import official, servers

# One comparison of 4 MB of text with a pattern of 40 kB.
SLOW_MATCH_QUERY = f"SELECT replace('{'a' * 1000}', 'a', '{'a' * 4000}') LIKE '%{'a_' * 20_000}b'"


def test_listings_and_searches_need_no_worker(writable_server, monkeypatch):
    monkeypatch.setattr(isolated_query, "run_isolated_select", None)
    client, connection = writable_server.client, writable_server.client.connection
    search = "a zarr with/several more words"
    assert len(client.tensors()) == 2 and not client.tensors(search)
    assert directories.list_subdirectories(connection, "", 0, 10)
    assert not directories.list_directory_sources(connection, "", 0, 10)
    assert not directories.search_sources(connection, search, 0, 10)
    assert not queries.list_pending_uploads(connection)
    assert not count_rois_by_set(connection, ["a", "b"])
    assert (
        client.query("SELECT source_id FROM sources WHERE source_url LIKE '%huge%'").num_rows == 1
    )
    with official.create_official_client(writable_server.url, servers.TOKEN) as official_client:
        assert official_client.query("SELECT * FROM sources WHERE len(tensors) > 0")


@pytest.mark.parametrize(
    "sql",
    [
        SLOW_MATCH_QUERY,
        "SELECT source_url LIKE source_id FROM sources",
        "SELECT regexp_matches(metadata_json, '(.?){900}x') FROM sources",
        "SELECT concat(b, b) FROM (SELECT concat(source_id, source_id) AS b FROM sources)",
        "SELECT concat(source_id, source_id) AS source_url FROM sources",
        "SELECT concat(source_url, 'x') FROM (SELECT metadata_json FROM sources) t(source_url)",
        "SELECT [[[1 FOR c IN tensors] FOR b IN tensors] FOR a IN tensors] FROM sources",
        "SELECT [[source_id]::VARCHAR]::VARCHAR FROM sources",
        f"SELECT replace(source_url, 'a', '{'a' * 99}') FROM sources",
    ],
)
def test_query_with_an_unbounded_step_is_not_interruptible(sql):
    assert not database.CatalogDatabase(SCHEMAS).validate_select(sql).is_interruptible


def test_slow_match_is_stopped_with_its_process(start_server, monkeypatch):
    monkeypatch.setattr(database, "QUERY_TIMEOUT", 0.2)
    client = start_server(writable=True).client
    children = set(psutil.Process().children())
    with pytest.raises(bt.InvalidRequestError, match=r"more than 0\.2 seconds"):
        client.query(SLOW_MATCH_QUERY)
    assert set(psutil.Process().children()) <= children


def test_worker_sees_each_change_to_the_catalog(start_server):
    client = start_server(writable=True).client
    sql = "SELECT list_sum([len(tensors)]) AS n FROM sources"
    assert client.query(sql)["n"].to_pylist() == [0]
    client.upload(np.ones((2, 2)), "a")
    assert client.query(sql)["n"].to_pylist() == [1]
