"""Relinking and deleting unattached work from the dock."""

import numpy as np

import napari_biotensor as bt
from tests.support import images


def test_work_of_replaced_images_is_relinked_and_deleted(
    connected_window, running_server, data_directory
):
    window, client = connected_window, running_server.client
    button = window.dock.unattached_button
    assert not button.isVisible()
    for name in ("well 2", "well 10"):
        image_id = next(
            tensor.array_id for tensor in client.tensors() if tensor.name == f"{name}.npy"
        )
        client.upload(np.ones((50, 60), "u1"), "nuclei", labels_of=image_id)
        client.put_rois(image_id, [bt.Roi({"point": {"x": 1, "y": 1}})])
        np.save(data_directory / f"{name}.npy", images.make_noise((50, 60), seed=7))
    window.wait_until(lambda: button.isVisible() and "2 images" in button.text())
    window.click_button(button)
    dialog = window.dialog
    window.wait_until(lambda: dialog.work_list.count() == 2)
    assert "nuclei, 1 annotation" in dialog.work_list.item(0).text()
    target_id = dialog.target_box.currentData()
    window.click_button(dialog.buttons["Relink"])
    window.wait_until(lambda: dialog.work_list.count() == 1)
    assert len(client.rois(target_id)) == 1
    window.click_button(dialog.buttons["Delete"])
    assert "Press Delete again" in dialog.message_label.text() and client.list_unattached_work()
    window.click_button(dialog.buttons["Delete"])
    window.wait_until(lambda: not button.isVisible())
    assert not client.list_unattached_work()
