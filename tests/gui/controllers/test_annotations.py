"""Loading and saving annotation sets."""

from dataclasses import replace

import napari_biotensor as bt
from napari_biotensor.layers.annotations import edits
from tests.support.annotations import GEOMETRIES


def test_annotation_set_loads_from_its_row_and_a_save_conflict_is_reported(
    connected_window, running_server
):
    window, client = connected_window, running_server.client
    array_id = running_server.get_array_id("well 2")
    (stored_roi,) = client.put_rois(array_id, [bt.Roi(GEOMETRIES[0], "spots")]).stored
    window.wait_until(lambda: window.get_row("well 2.npy").children)
    window.expand_row("well 2.npy")
    window.click_row("spots", double_click=True)
    points_layer = window.wait_for_layers(2)[1]

    client.put_rois(array_id, [replace(stored_roi, label="theirs")])
    points_layer.data = points_layer.data + 1
    window.choose_action(window.dock.layer_menu, "Save annotations…")
    window.click_button(window.dialog.buttons["Save"])
    window.answer_notification("Someone else has changed 1 annotation", "Keep both")
    window.wait_for_notification("Saved 1 change")
    saved_points = [
        (roi.label, roi.geometry["point"]["x"]) for roi in client.rois(array_id, "spots")
    ]
    assert saved_points == [("theirs", 3.5), ("", 4.5)]


def test_save_whose_reply_is_lost_stores_each_annotation_once(
    connected_window, running_server, monkeypatch
):
    window, send_rois = connected_window, edits.send_rois

    def send_and_lose_reply(*arguments):
        monkeypatch.setattr(edits, "send_rois", send_rois)
        send_rois(*arguments)
        raise bt.ServerUnavailableError("The connection was lost.")

    def save_layer():
        window.choose_action(window.dock.layer_menu, "Save annotations…")
        window.click_button(window.dialog.buttons["Save"])

    def list_saved_points():
        rois = running_server.client.rois(running_server.get_array_id("well 2"))
        return sorted(roi.geometry["point"]["x"] for roi in rois)

    window.click_row("well 2.npy", double_click=True)
    window.wait_for_layers(1)
    layer = window.viewer.add_points([[1, 1], [2, 2]])
    monkeypatch.setattr(edits, "send_rois", send_and_lose_reply)
    save_layer()
    window.answer_notification("was lost", "Retry")
    window.wait_for_notification("Saved 2 changes")
    assert list_saved_points() == [1, 2]

    layer.data = [[1, 1], [2, 2.5]]
    layer.add([3, 3])
    monkeypatch.setattr(edits, "send_rois", send_and_lose_reply)
    save_layer()
    window.answer_notification("was lost", "Dismiss")
    layer.add([4, 4])
    save_layer()
    window.wait_for_notification("Saved 3 changes")
    assert list_saved_points() == [1, 2.5, 3, 4]
