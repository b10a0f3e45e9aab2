"""Pixel transfer through shared memory, its fallback to gRPC, and validation of buffer handles."""

import os
from collections import deque

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.chunks import shared_memory
from napari_biotensor.system.allocator import supports_memfd
from tests.support import images, servers

pytestmark = pytest.mark.skipif(not supports_memfd(), reason="shared memory requires memfd")

CHUNK = images.make_noise((30, 40))


@pytest.fixture
def received_batch_sizes(monkeypatch):
    """A list that records the size in bytes of each batch that the client receives."""
    sizes = []
    stream_messages = Connection.stream_messages

    def stream_and_record_sizes(*arguments):
        for message in stream_messages(*arguments):
            sizes.append(message.data.nbytes)
            yield message

    monkeypatch.setattr(Connection, "stream_messages", stream_and_record_sizes)
    return sizes


def try_write_chunk(handle, mapper=None):
    """Write `CHUNK` to the buffer `handle`, and return whether that was possible."""
    with (mapper or shared_memory.SharedMemoryMapper()).open_writer(handle) as writer:
        return writer is not None and writer.write_payloads([CHUNK])


@pytest.mark.parametrize("is_registered", [True, False])
def test_only_a_registered_local_server_uses_shared_memory(
    start_server, tmp_path, received_batch_sizes, is_registered
):
    pixels = images.make_noise((4100, 5001), max_value=2**16)
    assert pixels.nbytes > 2 * shared_memory.BUFFER_BYTES
    store = images.write_ome_zarr(tmp_path / "a", pixels, "yx", chunks=(499, 499))
    server = start_server(store, register_token=is_registered)
    array = server.client.open(server.get_array_id())
    np.testing.assert_array_equal(array, pixels)
    # The second read is from the cache, which reuse of the buffers must not have modified.
    np.testing.assert_array_equal(array, pixels)
    received_bytes = sum(received_batch_sizes)
    assert received_bytes < 20_000 if is_registered else received_bytes >= pixels.nbytes


def test_server_falls_back_to_grpc_if_it_cannot_map_the_buffer(start_server, plane, monkeypatch):
    directory, pixels = plane
    monkeypatch.setattr(shared_memory, "_map_client_buffer", lambda *_: None)
    np.testing.assert_array_equal(bt.open(start_server(directory).get_link()), pixels)


def test_payload_that_exceeds_the_remaining_capacity_is_not_written():
    buffer = shared_memory.SharedMemoryBuffer()
    large_payload = np.full(shared_memory.BUFFER_BYTES - 10, 7, "u1")
    payloads = [large_payload, CHUNK, np.arange(5, dtype="u1")]
    with shared_memory.SharedMemoryMapper().open_writer(buffer.handle) as writer:
        assert [writer.write_payloads([payload]) for payload in payloads] == [True, False, True]
    np.testing.assert_array_equal(buffer.read_next(large_payload.nbytes), large_payload)
    np.testing.assert_array_equal(buffer.read_next(5), payloads[2])


def test_mapper_limits_the_number_of_concurrent_buffers(monkeypatch):
    monkeypatch.setattr(shared_memory, "_MAX_BUFFERS", 1)
    mapper = shared_memory.SharedMemoryMapper()
    first, second = shared_memory.SharedMemoryBuffer(), shared_memory.SharedMemoryBuffer()
    with mapper.open_writer(first.handle):
        assert not try_write_chunk(second.handle, mapper)
    assert try_write_chunk(second.handle, mapper)


def test_mapper_ignores_handle_with_wrong_secret_or_descriptor(tmp_path):
    buffer, other_buffer = shared_memory.SharedMemoryBuffer(), shared_memory.SharedMemoryBuffer()
    handle = wire_pb2.SharedMemoryHandle(
        process=os.getpid(), descriptor=buffer.handle.descriptor, secret=other_buffer.handle.secret
    )
    assert not try_write_chunk(handle) and not buffer.read_next(CHUNK.nbytes).any()
    path = tmp_path / handle.secret
    path.write_bytes(bytes(shared_memory.BUFFER_BYTES))
    with path.open("r+b") as file:
        handle.descriptor = file.fileno()
        assert not try_write_chunk(handle) and not any(file.read(CHUNK.nbytes))
    handle.descriptor = 2**20
    assert not try_write_chunk(handle)
    assert try_write_chunk(buffer.handle)


def test_pool_drops_buffer_after_a_failed_read(start_server, plane, monkeypatch):
    directory, _ = plane
    pool = get_default_context().shared_memory
    monkeypatch.setattr(pool, "_idle_buffers", deque())
    array = bt.open(start_server(directory).get_link())
    np.asarray(array)
    (buffer,) = servers.wait_until(lambda: pool._idle_buffers)
    get_default_context().chunk_cache.clear()
    (directory / "plane.zarr/0/0.0").write_bytes(b"damaged")
    with pytest.raises(bt.BiotensorError):
        np.asarray(array)
    assert buffer not in pool._idle_buffers
