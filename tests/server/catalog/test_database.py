"""Resource limits of catalog queries."""

import pytest

import napari_biotensor as bt
from napari_biotensor.server.catalog import database


def test_query_is_limited_in_rows_bytes_and_duration(writable_server, monkeypatch):
    client = writable_server.client
    table = client.query("SELECT * FROM range(200000)")
    assert (table.num_rows, table.schema.metadata[b"truncated"]) == (database.MAX_ROWS, b"True")
    monkeypatch.setattr(database, "MAX_RESULT_BYTES", 1000)
    with pytest.raises(bt.InvalidRequestError, match="larger"):
        client.query("SELECT * FROM range(9000)")
    monkeypatch.setattr(database, "QUERY_TIMEOUT", 0.2)
    with pytest.raises(bt.InvalidRequestError, match="seconds"):
        client.query("SELECT sum(a.range * b.range) FROM range(9999999) a, range(9999999) b")
