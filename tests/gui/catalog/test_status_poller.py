"""Polling the residency and the upload state of visible rows."""

import numpy as np
import pytest

from napari_biotensor.gui.catalog import status_poller
from tests.support import images


def list_residency_requests(upstream):
    """Return the array id of each residency request that `upstream` has received."""
    return [
        request.detail.array_id
        for request in upstream.requests
        if request.kind == "describe" and "is_resident" in request.detail.fields.paths
    ]


def test_residency_is_polled_only_for_visible_rows_and_is_not_cached(window, upstream, monkeypatch):
    pixels = images.make_noise((20, 20))
    for index in range(100):
        upstream.add_tensor(
            f"s{index}", pixels, "yx", url=f"file:///lab/{index}.tif", resident=False
        )
    window.enter_address(upstream.url)
    window.wait_for_row("0.tif")
    visible_names = window.get_row_names()[1:]
    window.wait_until(lambda: all("remote" in window.get_badges(name) for name in visible_names))
    expected_ids = [f"s{name.removesuffix('.tif')}" for name in visible_names]
    assert sorted(list_residency_requests(upstream)) == sorted(expected_ids)
    assert upstream.count_requests("chunk") == 0

    window.tree.scrollToBottom()
    window.wait_until(lambda: window.get_badges("99.tif"))
    upstream.tensors["s0"].resident = True
    monkeypatch.setattr(status_poller, "RESIDENCY_POLL_INTERVAL_SECONDS", 0.2)
    window.tree.scrollToTop()
    assert not window.get_badges("0.tif")
    window.wait_until(lambda: "local" in window.get_badges("0.tif"))
    upstream.tensors["s0"].resident = False
    window.wait_until(lambda: "remote" in window.get_badges("0.tif"))

    window.dock.parent().hide()
    window.qtbot.wait(200)
    request_count = len(list_residency_requests(upstream))
    window.qtbot.wait(500)
    assert len(list_residency_requests(upstream)) == request_count


@pytest.mark.parametrize("final_state", ["ready", "discarded"])
def test_upload_by_another_client_shows_its_progress_and_final_state(
    connected_window, running_server, final_state
):
    def interrupt_upload(uploaded_chunks, total_chunks):
        raise InterruptedError

    window, client = connected_window, running_server.client
    array_id = "scratch/@fields/result"
    pixels = np.ones((40, 256, 256), "u1")
    with pytest.raises(InterruptedError):
        client.upload(pixels, "result", progress=interrupt_upload, ttl_seconds=3600)
    pending_badge = window.wait_until(lambda: window.get_badges("result").get("pending"))
    assert 0 < pending_badge.fraction < 1
    window.click_row("result", double_click=True)
    window.wait_for_notification("Waiting for result")
    assert "expires" in window.get_badges("result")
    assert "in progress" in window.get_details_text()

    if final_state == "ready":
        client.upload(pixels, "result", resume=True, ttl_seconds=3600)
        window.wait_for_layers(1)
    else:
        client.discard(array_id, "bad run")
        window.wait_for_notification("discarded: bad run")
    window.wait_until(lambda: final_state in window.get_badges("result"))
    # The catalog change can be detected after the badge appears, and resets the flag until the
    # next poll.
    poller = window.dock.catalog.status_poller
    assert window.wait_until(lambda: poller.get_status(array_id).is_upload_final)
