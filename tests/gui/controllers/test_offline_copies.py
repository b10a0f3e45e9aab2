"""Creating, opening and removing offline copies."""

import numpy as np
from qtpy.QtWidgets import QApplication

import napari_biotensor as bt
from tests.support import images, servers
from tests.support.window import drop_on_widget


def test_offline_copy_opens_in_a_second_viewer_and_is_reported_when_outdated(
    make_window, data_directory, tmp_path
):
    first_window, second_window = make_window(), make_window()
    with servers.ServerProcess(data_directory, "--state-dir", tmp_path / "state") as server:
        first_window.enter_address(server.url)
        first_window.click_row("cells.zarr")
        first_window.choose_action(first_window.dock.selection_menu, "Copy link")
        link = QApplication.clipboard().text()
        first_window.choose_action(first_window.dock.selection_menu, "Keep offline…")
        first_window.answer_notification("before compression", "Copy")
        first_window.wait_for_notification("is kept offline")

        server.kill()
        drop_on_widget(second_window.canvas, urls=[f"{link}?open=with-labels"])
        image_layer, _, labels_layer = second_window.wait_for_layers(3)
        second_window.wait_for_notification("This is your offline copy")
        assert "offline copy of 20" in image_layer.name
        assert list(image_layer.scale) == list(labels_layer.scale) == [2, 0.5, 0.5]
        np.testing.assert_array_equal(image_layer.data, images.make_noise((2, 3, 80, 90))[0])
        second_window.choose_action(second_window.dock.locations_menu, "This computer")
        connection = second_window.dock.connection
        second_window.wait_until(lambda: connection.client and connection.client.tensors("cells"))

        images.write_ome_zarr(data_directory / "cells.zarr", images.make_noise((9, 9)), "yx")
        server.start()
        second_window.enter_address(link)
        second_window.wait_for_notification("out of date")

        second_window.choose_action(second_window.dock.locations_menu, "Offline copies…")
        copy_list = second_window.dialog.copy_list
        second_window.wait_until(
            lambda: copy_list.count() and "out of date" in copy_list.item(0).text()
        )
        assert "KiB" in copy_list.item(0).text()
        copy_list.setCurrentRow(0)
        second_window.click_button(second_window.dialog.buttons["Remove"])
        second_window.wait_until(lambda: not copy_list.count())
        assert bt.offline_copies() == []
