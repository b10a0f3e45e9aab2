"""The actions for the selected catalog rows."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from napari_biotensor.gui.controllers.services import get_default_services
from tests.support import images
from tests.support.window import drop_on_widget


def test_rows_open_by_double_click_enter_key_menu_and_drag(connected_window):
    window = connected_window
    layers = window.viewer.layers
    window.click_row("well 2.npy", double_click=True)
    assert window.wait_for_layers(1)[0].name == "well 2"
    assert "open" in window.get_badges("well 2.npy")

    window.click_row("well 10.npy", Qt.KeyboardModifier.ControlModifier)
    window.press_key("Return")
    window.wait_for_layers(3)
    layers.clear()
    assert "open" not in window.get_badges("well 2.npy")

    window.click_row("cells.zarr")
    window.choose_action(window.dock.selection_menu, "Open with labels")
    assert window.wait_for_layers(3)[-1].name == "nuclei"
    layers.clear()

    window.click_row("well 2.npy")
    window.choose_action(window.dock.selection_menu, "Open as labels")
    window.wait_for_layers(1)
    assert drop_on_widget(window.canvas, mime_data=window.tree.build_mime_data())
    assert [type(layer).__name__ for layer in window.wait_for_layers(2)] == ["Labels", "Image"]

    # Keys that are pressed in the tree do not reach napari's shortcuts.
    window.press_key("Delete")
    window.press_key("Backspace")
    assert len(layers) == 2


def test_opening_an_unreadable_file_reports_the_reason(window, start_server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/broken.tif").write_bytes(b"not a TIFF")
    window.enter_address(start_server(tmp_path / "data").url)
    window.click_row("broken.tif", double_click=True)
    frame = window.wait_for_notification("broken.tif cannot be read")
    assert frame.notification.severity == "error"
    assert "Cannot be read" in window.get_details_text()


def test_python_snippet_for_local_data_runs_after_the_bundled_server_stops(window, data_directory):
    window.enter_address(data_directory)
    window.click_row("well 2.npy")
    window.choose_action(window.dock.selection_menu, "Copy Python")
    window.dock.connection.disconnect_server()
    get_default_services().local_server.stop()
    namespace = {}
    exec(QApplication.clipboard().text(), namespace)
    with namespace["server"]:
        assert (namespace["levels"][0].compute() == images.make_noise((50, 60))).all()


def test_unnamed_color_array_opens_as_rgb_from_the_menu(window, start_server, tmp_path):
    np.save(tmp_path / "photo.npy", images.make_noise((20, 30, 3), "u1"))
    window.enter_address(start_server(tmp_path / "photo.npy").url)
    window.click_row("photo.npy")
    window.choose_action(window.dock.selection_menu, "Open as RGB")
    assert window.wait_for_layers(1)[0].rgb
