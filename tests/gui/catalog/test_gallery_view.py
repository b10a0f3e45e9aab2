"""The gallery, and stepping through images."""

import numpy as np
import pytest
from qtpy.QtCore import Qt

from napari_biotensor.gui.catalog import status_poller
from napari_biotensor.gui.napari_compat import get_main_window
from tests.support import images


def wait_for_names(window, *names):
    window.wait_until(lambda: window.get_row_names() == list(names))


def test_gallery_sorts_filters_searches_and_follows_the_catalog(connected_window, data_directory):
    window, bar = connected_window, connected_window.dock.gallery_bar
    window.click_button(window.dock.gallery_button)
    wait_for_names(window, "cells.zarr", "well 2.npy", "well 10.npy")
    window.click_row("well 2.npy")
    np.save(data_directory / "z.npy", images.make_noise((400, 400)))
    window.wait_for_row("z.npy")
    bar.sort_combo.setCurrentText("Largest first")
    wait_for_names(window, "z.npy", "cells.zarr", "well 2.npy", "well 10.npy")
    window.press_key("Return")
    assert window.wait_for_layers(1)[0].name == "well 2"
    bar.labels_checkbox.click()
    wait_for_names(window, "cells.zarr")
    bar.labels_checkbox.click()
    window.qtbot.keyClick(bar.format_combo, Qt.Key.Key_Down)
    wait_for_names(window, "z.npy", "well 2.npy", "well 10.npy")
    window.type_text(window.dock.search_field, "10")
    wait_for_names(window, "well 10.npy")


def test_gallery_requests_only_the_visible_thumbnails(window, start_server, tmp_path, monkeypatch):
    (directory := tmp_path / "many").mkdir()
    for index in range(300):
        np.save(directory / f"{index}.npy", images.make_noise((8, 8)) + index)
    window.enter_address(start_server(directory).url)
    window.wait_for_row("0.npy")
    window.click_button(window.dock.gallery_button)
    window.wait_for_row("0.npy")
    window.tree.scrollToBottom()
    window.wait_for_row("299.npy")
    window.qtbot.wait(20)
    requested_ids, fetch_thumbnail = [], status_poller._fetch_thumbnail

    def record_request(client, array_id, max_bytes):
        requested_ids.append(array_id)
        return fetch_thumbnail(client, array_id, max_bytes)

    monkeypatch.setattr(status_poller, "_fetch_thumbnail", record_request)
    visible_ids = {window.get_row(name).id for name in window.get_row_names()}
    window.wait_until(
        lambda: all(map(window.dock.catalog.status_poller.get_thumbnail, visible_ids))
    )
    assert requested_ids and set(requested_ids) <= visible_ids and len(visible_ids) < 40


@pytest.mark.parametrize("keep_contrast", [False, True])
def test_next_image_replaces_the_open_one_and_not_the_users_layers(connected_window, keep_contrast):
    window = connected_window
    window.click_row("well 2.npy", double_click=True)
    (layer,) = window.wait_for_layers(1)
    layer.contrast_limits = (11, 22)
    window.viewer.add_points([[1, 1]], name="mine")
    window.dock.contrast_checkbox.setChecked(keep_contrast)
    main_window = get_main_window(window.viewer)
    main_window.activateWindow()
    window.wait_until(main_window.isActiveWindow)
    window.qtbot.keyClick(window.tree, Qt.Key.Key_PageDown, Qt.KeyboardModifier.ControlModifier)
    window.wait_until(lambda: [layer.name for layer in window.viewer.layers] == ["mine", "well 10"])
    window.wait_until_loaded()
    assert (list(window.viewer.layers[1].contrast_limits) == [11, 22]) == keep_contrast
