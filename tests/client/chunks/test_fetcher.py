"""Chunk fetching with changed content, interrupts and faulty streams."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.client.scheduling.scheduler import ChunkScheduler
from napari_biotensor.system.thread_pool import run_in_background
from tests.support.images import make_noise

PLANE = make_noise((8, 8))
VOLUME = make_noise((4, 20, 20))


@pytest.fixture
def volume_link(upstream):
    return upstream.add_tensor("a", VOLUME, "zyx", chunk=(1, 20, 20))


def test_chunks_of_another_grid_are_not_reused_under_the_same_content_version(upstream):
    for chunk_shape in ((4, 4), (4, 8), (2, 4)):
        link = upstream.add_tensor("a", PLANE, "yx", chunk=chunk_shape, version=b"constant")
        np.testing.assert_array_equal(bt.open(link)[2:4, 2:4], PLANE[2:4, 2:4])
        np.testing.assert_array_equal(bt.open(link), PLANE)


def test_interrupt_before_the_fetch_starts_does_not_block_later_reads(upstream, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    array = bt.open(upstream.add_tensor("a", PLANE, "yx", chunk=(4, 4)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChunkScheduler, "_enqueue_request", raise_interrupt)
        np.asarray(array)
    pixels = run_in_background(lambda: np.asarray(array)).result(timeout=20)
    np.testing.assert_array_equal(pixels, PLANE)


def test_read_fails_instead_of_mixing_content_versions(upstream, volume_link):
    array = bt.open(volume_link)
    np.asarray(array[0])
    upstream.add_tensor("a", VOLUME + 1, "zyx", chunk=(1, 20, 20))
    with pytest.raises(bt.ContentChangedError, match="open it again"):
        np.asarray(array)
    np.testing.assert_array_equal(bt.open(volume_link), VOLUME + 1)


@pytest.mark.parametrize(
    "invalid_columns",
    [
        {"shape": [1, 10, 40]},
        {"shape": [2**40, 20, 20]},
        {"dtype": "|O"},
        {"dtype": "<i2"},
        {"data": b"short"},
    ],
)
def test_invalid_chunk_raises_and_is_not_cached(upstream, volume_link, invalid_columns):
    original_make_batches = upstream.make_chunk_stream
    upstream.make_chunk_stream = lambda chunk: original_make_batches(
        pa.RecordBatch.from_pylist([chunk.to_pylist()[0] | invalid_columns], chunk.schema)
    )
    array = bt.open(volume_link)
    with pytest.raises(bt.IncompatibleServerError, match="wrong chunk"):
        np.asarray(array[0])
    upstream.make_chunk_stream = original_make_batches
    np.testing.assert_array_equal(array, VOLUME)


def test_dropped_stream_is_retried(upstream, volume_link):
    original_make_batches = upstream.make_chunk_stream
    failures = [flight.FlightUnavailableError("reset")]

    def fail_first_call(chunk):
        if failures:
            raise failures.pop()
        return original_make_batches(chunk)

    upstream.make_chunk_stream = fail_first_call
    np.testing.assert_array_equal(bt.open(volume_link), VOLUME)
    assert not failures
