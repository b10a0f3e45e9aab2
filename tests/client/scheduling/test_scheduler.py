"""Priorities, sharing, cancellation and timeouts of chunk requests."""

import signal
import subprocess
import sys
from collections import deque
from queue import SimpleQueue
from threading import Event

import numpy as np
import psutil
import pytest

import napari_biotensor as bt
from napari_biotensor.client.scheduling.requests import ChunkRequest, Priority
from napari_biotensor.client.scheduling.scheduler import ChunkScheduler
from napari_biotensor.client.scheduling.throughput import RoundTripEstimator
from tests.support import images, servers

PIXELS = np.zeros(1)


class ManualSource:
    """A source whose batches the test completes. One chunk fills any window."""

    key, chunk_bytes, server_seconds = "key", 1, 0.0
    chunks_per_stream = max_batch_length = 1

    def __init__(self):
        round_trip = RoundTripEstimator()
        self.scheduler = ChunkScheduler(round_trip)
        self.results = {}
        self._batches = SimpleQueue()

    def get_cached_chunk(self, index, request_time):
        return None

    def estimate_wire_bytes(self, index):
        return 1e12

    def get_timeout(self, chunk_count):
        return 60

    def fetch_batch(self, batch):
        self._batches.put(batch)

    def submit_request(self, priority, *indices):
        results = []
        request = ChunkRequest(self, priority, deque(indices), lambda i, _: results.append(i))
        self.results[request] = results
        self.scheduler.submit_request(request)
        return request

    def wait_for_batch(self):
        return self._batches.get(timeout=20)

    def complete_batch(self, batch=None):
        """Deliver the chunk of `batch`, by default the next one, and return its index."""
        batch = batch or self.wait_for_batch()
        (index,) = self.scheduler.list_pending(batch)
        self.scheduler.deliver_chunk(batch, index, PIXELS)
        return index


@pytest.fixture
def source():
    source = ManualSource()
    yield source
    for request in source.results:
        source.scheduler.cancel_request(request)


def test_queued_requests_start_in_order_of_priority(source):
    source.submit_request(Priority.VISIBLE, "first")
    batch = source.wait_for_batch()
    for priority in reversed(Priority):
        source.submit_request(priority, priority.name)
    source.complete_batch(batch)
    assert [source.complete_batch() for _ in Priority] == ["VISIBLE", "READ", "PREFETCH", "BULK"]


def test_visible_request_does_not_wait_for_a_bulk_transfer(source):
    source.submit_request(Priority.BULK, 0, 1)
    bulk_batch = source.wait_for_batch()
    source.submit_request(Priority.VISIBLE, "a", "b")
    assert [source.complete_batch(), source.complete_batch(bulk_batch)] == ["a", 0]
    assert [source.complete_batch(), source.complete_batch()] == ["b", 1]


def test_large_read_does_not_hold_up_a_small_one(source):
    source.submit_request(Priority.READ, *range(9))
    batch = source.wait_for_batch()
    source.submit_request(Priority.READ, "small")
    source.complete_batch(batch)
    assert "small" in [source.complete_batch(), source.complete_batch()]


def test_shared_fetch_continues_until_its_last_request_is_cancelled(source):
    first = source.submit_request(Priority.READ, 0, 1)
    batch = source.wait_for_batch()
    second = source.submit_request(Priority.VISIBLE, 0)
    source.scheduler.cancel_request(first)
    assert not batch.cancellation.is_cancelled
    source.complete_batch(batch)
    assert (source.results[first], source.results[second]) == ([], [0])
    third = source.submit_request(Priority.READ, 2)
    batch = source.wait_for_batch()
    assert source.scheduler.list_pending(batch) == [2]
    source.scheduler.cancel_request(third)
    assert batch.cancellation.is_cancelled


def test_frozen_server_times_out_and_recovers(plane):
    directory, pixels = plane
    with servers.ServerProcess(directory) as server:
        client = bt.connect(server.url)
        array_id = servers.wait_until(client.tensors)[0].array_id
        np.asarray(client.open(array_id)[0, 0])
        array = bt.connect(server.url, timeout=2).open(array_id)
        process = psutil.Process(server.process.pid)
        process.suspend()
        with pytest.raises(bt.ServerUnavailableError, match="2 s"):
            np.asarray(array)
        process.resume()
        np.testing.assert_array_equal(array, pixels)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to one process")
def test_interrupt_ends_a_read_before_its_bytes_have_arrived(start_remote_server, tmp_path):
    pixels = images.make_noise((4096, 4096), max_value=2**16)
    np.save(tmp_path / "a.npy", pixels)
    proxy, client = start_remote_server(tmp_path / "a.npy", 10, 0.01)
    link = client.describe(client.tensors()[0].array_id).link
    script = "import sys, numpy, napari_biotensor as bt; numpy.asarray(bt.open(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", script, link], stderr=subprocess.PIPE) as process:
        servers.wait_until(lambda: proxy.take_byte_counts()[0] > 15_000)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
    assert proxy.take_byte_counts()[0] < pixels.nbytes / 8


def test_request_that_joined_a_failed_batch_fetches_for_itself():
    source, has_joined = ManualSource(), Event()

    def fail_once(batch):
        del source.fetch_batch
        source.fetch_batch(batch)
        has_joined.wait(20)
        raise bt.ReadError("Another chunk of the batch is damaged.")

    source.fetch_batch = fail_once
    first = source.submit_request(Priority.READ, (0,))
    source.wait_for_batch()
    second = source.submit_request(Priority.READ, (0,))
    has_joined.set()
    batch = source.wait_for_batch()
    assert batch.request is second and source.results == {first: [(0,)], second: []}
    assert source.complete_batch(batch) == (0,) and source.results[second] == [(0,)]
