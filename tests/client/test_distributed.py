"""Reads and uploads in the worker processes of a dask cluster."""

import logging

import numpy as np
import pytest
from distributed import Client, LocalCluster

import napari_biotensor as bt
from tests.support import servers


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_workers_read_and_upload_without_logging_the_token(
    start_server, plane, caplog, capfd, monkeypatch
):
    directory, pixels = plane
    server = start_server(directory, writable=True, register_token=False)
    array = bt.open(server.get_link(), token=servers.TOKEN)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.INFO}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as dask_client,
    ):
        assert array.sum().compute() == pixels.sum()
        with monkeypatch.context() as patch:
            # Without `put_batch` in this process, only the workers can send chunks.
            patch.delattr(type(server.client.connection), "put_batch")
            info = server.client.upload(array + 1, "plus one")
        logs = [
            cluster.scheduler.transition_log,
            dask_client.get_worker_logs(),
            dask_client.get_scheduler_logs(),
        ]
    np.testing.assert_array_equal(server.client.open(info.array_id), pixels + 1)
    assert len(logs[0]) > 10
    assert servers.TOKEN not in repr([logs, caplog.text, capfd.readouterr()])
