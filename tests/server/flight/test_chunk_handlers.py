"""Chunk streams of the base protocol."""

import numpy as np

from tests.support import servers
from tests.support.official import create_official_client
from tests.support.proxy import run_proxy


def test_official_client_receives_labels_compressed(start_server, plane):
    directory, pixels = plane
    labels = np.arange(pixels.size, dtype="u4").reshape(pixels.shape) // 5000
    running = start_server(directory, writable=True)
    info = running.client.upload(labels, "n", labels_of=running.get_array_id())
    with (
        run_proxy(running.server.link.port) as proxy,
        create_official_client(proxy.url, servers.TOKEN) as client,
    ):
        np.testing.assert_array_equal(client.get_tensor(info.array_id), labels)
        assert proxy.take_byte_counts()[0] < labels.nbytes / 20
