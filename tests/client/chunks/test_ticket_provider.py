"""The number of requests that are needed to get chunk tickets."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support.upstream import UpstreamServer


@pytest.mark.parametrize("stubs", [True, False])
def test_request_count_is_independent_of_chunk_count(stubs):
    request_counts = []
    for chunks_per_axis in (10, 1000):
        with UpstreamServer(stubs=stubs) as server:
            pixels = np.broadcast_to(np.uint8(3), (chunks_per_axis * 64, chunks_per_axis * 64))
            link = server.add_tensor("wide", pixels, "yx", chunk=(64, 64))
            levels = bt.connect(server.url).pyramid("wide")
            count_after_open = len(server.requests)
            assert (
                levels[0].npartitions == chunks_per_axis**2 and server.count_requests("plan") == 0
            )
            assert np.asarray(bt.open(link)[-3:, -3:]).sum() == 27
            request_counts.append((count_after_open, len(server.requests)))
    assert request_counts[0] == request_counts[1]


@pytest.mark.parametrize("has_read", [False, True])
def test_plan_of_another_content_version_is_refused(has_read):
    pixels = np.ones((8, 8), "u1")
    with UpstreamServer(stubs=False) as server:
        array = bt.open(server.add_tensor("a", pixels, "yx", chunk=(4, 4), version=b"1"))
        if has_read:
            assert np.asarray(array[0, 0]) == 1
        server.add_tensor("a", pixels + 1, "yx", chunk=(4, 4), version=b"2")
        with pytest.raises(bt.ContentChangedError):
            np.asarray(array)
