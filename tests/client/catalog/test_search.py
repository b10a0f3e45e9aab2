"""Catalog search, through the API and through the paged listing of the dock."""

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.catalog.directories import search_sources
from tests.support.upstream import UpstreamServer

URLS = {
    "a": "file:///lab/Zürich/well 10.tif",
    "b": "file:///lab/Zürich/well 2.tif",
    "c": "file:///lab/profile.tif",
}


@pytest.fixture(scope="module")
def client():
    with UpstreamServer(writable=False) as server:
        for array_id in ("a", "b/Image:0", "b/E/7", "c"):
            server.add_tensor(array_id, np.ones((2, 2), "u1"), "yx", url=URLS[array_id[0]])
        yield bt.connect(server.url)


@pytest.mark.parametrize(
    ("search", "expected_ids"),
    [
        ("", ["c", "b/Image:0", "b/E/7", "a"]),
        ("file", ["c"]),
        ("ZURICH well", ["b/Image:0", "b/E/7", "a"]),
        ("zurich/well 10", ["a"]),
        ("file:///lab/profile.tif", ["c"]),
        ("well e/7", ["b/E/7"]),
        ("b/Image:0", ["b/Image:0"]),
        ("%", []),
    ],
)
def test_api_and_dock_search_find_the_same_tensors(client, search, expected_ids):
    assert [tensor.array_id for tensor in client.tensors(search)] == expected_ids
    matches = search_sources(client.connection, search, offset=0, limit=10)
    assert [tensor.array_id for match in matches for tensor in match.tensors] == expected_ids


def test_catalog_that_the_server_truncates_is_listed_completely(upstream):
    upstream.max_rows = 2
    for array_id in "abcde":
        upstream.add_tensor(array_id, np.ones((2, 2), "u1"), "yx")
    assert [tensor.array_id for tensor in bt.connect(upstream.url).tensors()] == list("abcde")
