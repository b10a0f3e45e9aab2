"""Which chunks are sent, and to which upload."""

import signal
import sys

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.transport.connection import Connection
from tests.support import images, servers


def test_empty_label_chunks_are_not_sent(server):
    labels = np.zeros((3, 1100, 1100), "i4")
    labels[1, 1050:, 1050:] = 9
    info = server.client.upload(labels, "few", labels_of=server.get_array_id("cells"))
    assert (info.upload_status.uploaded_chunks, info.upload_status.expected_chunks) == (1, 12)
    np.testing.assert_array_equal(np.squeeze(server.client.open(info.array_id)), labels)


def test_chunks_are_not_written_to_a_later_upload_of_the_same_name(server):
    pixels = images.make_noise((3, 1100, 1100), "u1")

    def replace_upload(completed_count, total_count):
        if completed_count == 1:
            server.client.discard("scratch/@fields/a")
            server.client.upload(pixels + 1, "a")

    with pytest.raises(bt.UploadError) as exc_info:
        server.client.upload(pixels, "a", progress=replace_upload)
    assert exc_info.value.reason in ("replaced", "upload_discarded")
    np.testing.assert_array_equal(server.client.open("scratch/@fields/a"), pixels + 1)


@pytest.mark.skipif(sys.platform == "win32", reason="freezes a process with SIGSTOP")
def test_upload_to_a_frozen_server_fails_without_repeating_a_chunk(tmp_path, monkeypatch):
    put_batch = Connection.put_batch
    tickets = []

    def freeze_server_and_put(connection, command, batch, timeout):
        server.process.send_signal(signal.SIGSTOP)
        tickets.append(command.chunk_ticket)
        return put_batch(connection, command, batch, 0.1)

    with servers.ServerProcess("--writable", "--state-dir", tmp_path) as server:
        client = bt.connect(server.url, timeout=2)
        monkeypatch.setattr(Connection, "put_batch", freeze_server_and_put)
        with pytest.raises(bt.ServerUnavailableError):
            client.upload(np.ones((9, 9)), "a")
    assert len(tickets) == 1
