"""The dock's controls, and its cleanup."""

import threading

import psutil
import pytest
from napari.settings import get_plugin_settings
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_biotensor.client.context import get_default_context
from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.local_server import get_local_server
from tests.support import servers


@pytest.mark.usefixtures("shared_samples")
def test_welcome_page_offers_the_environment_url_a_directory_and_samples(
    window, running_server, data_directory, monkeypatch
):
    monkeypatch.setenv("BIOPB_TENSOR_URL", running_server.url)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(data_directory))
    buttons = window.dock.welcome_page.buttons
    assert list(buttons) == [running_server.url, "Open folder…", "Browse sample data"]
    window.click_button(buttons["Open folder…"])
    window.wait_for_row("cells.zarr")
    window.choose_action(window.dock.locations_menu, "Sample data")
    window.wait_for_row("Tissue slide.ome.tif")
    window.choose_action(window.dock.locations_menu, running_server.url)
    window.wait_until(lambda: window.dock.connection.client.url == running_server.url)
    window.dock.locations_menu.aboutToShow.emit()
    assert window.dock.locations_menu.actions()[1].text().endswith("data")


def test_cache_size_follows_its_setting(window):
    assert window.dock
    memory_settings = get_plugin_settings("napari-biotensor").memory
    memory_settings.cache_mib = 100
    assert get_default_context().chunk_cache.max_bytes == 100 * 2**20
    memory_settings.cache_mib = 1024


def test_controls_respond_while_the_server_is_suspended_and_closing_leaks_nothing(
    window, data_directory, tmp_path, caplog
):
    with servers.ServerProcess(data_directory, "--state-dir", tmp_path / "state") as server:
        window.enter_address(server.url)
        window.wait_for_row("cells.zarr")
        psutil.Process(server.process.pid).suspend()
        window.click_row("well 2.npy", double_click=True)
        window.answer_notification("Opening", "Cancel")
        window.expand_row("cells.zarr")
        window.click_row("nuclei")
        window.choose_action(window.dock.selection_menu, "Copy link")
        assert QApplication.clipboard().text().endswith("/@labels/nuclei")
        window.click_button(window.dock.open_button)
        window.type_text(window.dock.search_field, "well")
        window.wait_for_row("Loading…")
        window.viewer.window.remove_dock_widget(window.dock)
        window.qtbot.wait(50)
        window.viewer.close()
    window.wait_until(
        lambda: not any(thread.name.startswith("biotensor") for thread in threading.enumerate())
    )
    assert all(
        "Xvfb" in process.name() or "resource_tracker" in str(process.cmdline())
        for process in psutil.Process().children()
    )
    assert not caplog.records


def test_dock_reopens_where_it_was_and_else_lists_recent_images(make_window, data_directory):
    window = make_window()
    window.enter_address(data_directory)
    window.click_row("well 2.npy", double_click=True)
    window.wait_for_layers(1)
    make_window().wait_for_row("well 10.npy")
    window.viewer.close()
    get_local_server().stop()
    recent_locations.add_recent_location(str(data_directory / "removed"))
    window = make_window()
    recent_list = window.dock.welcome_page.recent_list
    window.wait_until(recent_list.isVisible)
    texts = [recent_list.item(row).text().strip() for row in range(recent_list.count())]
    assert texts[:3] == ["Recent images", "well 2", "Recent places"]
    position = recent_list.visualItemRect(recent_list.item(1)).center()
    window.qtbot.mouseClick(recent_list.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert window.wait_for_layers(1)[0].name == "well 2"


def test_notification_and_details_do_not_move_the_rows(connected_window):
    window = connected_window

    def get_row_position():
        window.qtbot.wait(20)
        rect = window.tree.visualRect(window.wait_for_row("cells.zarr"))
        return window.tree.mapToGlobal(rect.topLeft())

    position = get_row_position()
    assert window.dock.catalog.details_panel.isHidden()
    window.click_row("cells.zarr")
    window.choose_action(window.dock.layer_menu, "Extract…")
    window.wait_for_notification("Select one layer")
    window.wait_until(window.dock.catalog.details_panel.isVisible)
    assert get_row_position() == position
