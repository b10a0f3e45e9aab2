"""Deduplication of fetches, and the capacity of the chunk cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from tests.support.images import make_noise


def test_concurrent_readers_of_a_chunk_share_one_fetch(upstream):
    pixels = make_noise((64, 30, 30))
    array = bt.open(upstream.add_tensor("deep", pixels, "zyx"))
    initial_request_count = upstream.count_requests("chunk")
    with ThreadPoolExecutor(8) as executor:
        planes = list(executor.map(np.asarray, (array[z] for z in range(16))))
    np.testing.assert_array_equal(planes, pixels[:16])
    assert upstream.count_requests("chunk") - initial_request_count == 1


def test_cache_does_not_exceed_its_capacity(upstream):
    pixels = make_noise((40, 100, 100))
    cache = get_default_context().chunk_cache
    original_capacity = cache.max_bytes
    cache.set_capacity(100_000)
    try:
        array = bt.open(upstream.add_tensor("large", pixels, "zyx", chunk=(1, 100, 100)))
        np.testing.assert_array_equal(array, pixels)
        assert 0 < cache.used_bytes <= 100_000
    finally:
        cache.set_capacity(original_capacity)
