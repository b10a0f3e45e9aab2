"""Uploading layers through the dialog."""

from functools import partial
from threading import Event

import numpy as np

import napari_biotensor as bt
from napari_biotensor.local_server import get_local_server
from tests.support import images


def test_labels_layer_uploads_as_a_label_set_by_default_and_can_be_deleted(
    connected_window, running_server
):
    window = connected_window
    window.click_row("cells.zarr", double_click=True)
    image_layer = window.wait_for_layers(2)[0]
    labels = images.make_noise((3, 80, 90), "i4", max_value=3)
    window.viewer.add_labels(labels, name="mask", scale=image_layer.scale, units=image_layer.units)
    window.choose_action(window.dock.layer_menu, "Upload layer…")
    window.type_text(window.dialog.name_field, "a/b", press_enter=False)
    window.click_button(window.dialog.buttons["Upload"])
    assert "name" in window.dialog.message_label.text()

    window.type_text(window.dialog.name_field, "mask")
    window.wait_for_notification("mask is uploaded")
    np.testing.assert_array_equal(bt.open(running_server.get_link("mask"))[0], labels)

    window.expand_row("cells.zarr")
    window.click_row("mask")
    window.choose_action(window.dock.selection_menu, "Delete upload…")
    window.answer_notification("for everyone", "Delete")
    window.wait_until(lambda: not running_server.client.tensors("mask"))


def test_upload_that_would_lose_calibration_prompts_and_can_be_cancelled(window, upstream):
    window.enter_address(upstream.url)
    window.wait_until(lambda: window.dock.connection.client)
    window.viewer.add_image(images.make_noise((20, 20)), name="a", scale=(2, 2), units=("um", "um"))
    window.choose_action(window.dock.layer_menu, "Upload layer…")
    window.click_button(window.dialog.buttons["Upload"])
    window.answer_notification("will not keep this upload's pixel size", "Cancel")
    window.wait_until(lambda: upstream.tensors["scratch/@fields/a"].state == "DISCARDED")
    assert upstream.count_requests("put") == 0


def test_cancel_stops_and_discards_a_running_upload(connected_window, running_server, monkeypatch):
    window, client = connected_window, running_server.client
    uploads = running_server.server.services.uploads
    original_write_chunk = uploads.write_chunk
    resume_event = Event()

    def write_chunk_after_resume(*arguments):
        return resume_event.wait(20) and original_write_chunk(*arguments)

    monkeypatch.setattr(uploads, "write_chunk", write_chunk_after_resume)
    window.viewer.add_image(images.make_noise((40, 9, 9)), name="result")
    window.choose_action(window.dock.layer_menu, "Upload layer…")
    window.click_button(window.dialog.buttons["Upload"])
    window.wait_until(lambda: client.query("FROM uploads").num_rows)
    window.answer_notification("Uploading result", "Cancel")
    resume_event.set()

    describe_upload = partial(client.describe, "scratch/@fields/result")
    window.wait_until(lambda: describe_upload().upload_status.state == "DISCARDED")
    assert describe_upload().upload_status.uploaded_chunks < 40
    assert not window.get_notification_texts()


def test_taken_name_is_changed_in_the_notification(window):
    client = get_local_server().get_client()
    client.upload(np.zeros((4, 4), "u1"), "a")
    window.viewer.add_image(np.ones((4, 4), "u1"), name="a")
    window.choose_action(window.dock.layer_menu, "Upload layer…")
    window.click_button(window.dialog.buttons["Upload"])
    window.type_text(window.wait_for_notification("is taken").input_field, "b")
    window.wait_for_notification("b is uploaded")
    assert [int(client.open(f"scratch/@fields/{name}").sum()) for name in "ab"] == [0, 16]
