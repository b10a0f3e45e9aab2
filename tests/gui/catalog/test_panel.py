"""The catalog panel: rows, search and details together."""

import numpy as np
import pytest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QHelpEvent
from qtpy.QtWidgets import QApplication, QPlainTextEdit, QToolTip

from tests.support import images


def test_rows_are_naturally_sorted_and_have_properties_thumbnails_and_details(
    connected_window, qtmodeltester
):
    window = connected_window
    catalog = window.dock.catalog
    qtmodeltester.check(window.tree.row_model)
    assert window.get_row_names()[1:] == ["cells.zarr", "well 2.npy", "well 10.npy"]
    row = window.get_row("cells.zarr")
    assert row.detail == "2 channels, 3 planes, 90 × 80, 0.5 µm"
    window.wait_until(lambda: catalog.status_poller.get_thumbnail(row.id))

    window.expand_row("cells.zarr")
    window.wait_for_row("nuclei")
    window.wait_until(lambda: "Z 2 µm, Y 0.5 µm, X 0.5 µm" in window.get_details_text())
    assert "Y 40 µm" in window.get_details_text()
    assert "2 channels, 3 planes, 90 × 80" in window.get_details_text()
    assert window.get_badges("cells.zarr").keys() == {"local"}

    catalog.details_panel.anchorClicked.emit(catalog.details_panel.source())
    metadata_view = window.wait_until(lambda: window.dock.findChild(QPlainTextEdit))
    assert "multiscales" in metadata_view.toPlainText()
    assert window.dock.minimumSizeHint().width() <= 320


def test_names_and_search_text_are_not_interpreted_as_html_or_sql(window, upstream):
    name = '<img src=x> 100% o\'k "é" &amp;.tif'
    pixels = images.make_noise((20, 20))
    upstream.add_tensor("odd/<b>%41", pixels, "yx", url=f"file:///lab/{name}")
    upstream.add_tensor("plain", pixels, "yx", url="file:///lab/1000 ok.tif")
    window.enter_address(upstream.url)
    window.wait_for_row("1000 ok.tif")

    window.type_text(window.dock.search_field, "100% O'K", press_enter=False)
    window.wait_until(lambda: window.get_row_names() == [name])
    window.click_row(name, double_click=True)
    assert window.wait_for_layers(1)[0].name == name.removesuffix(".tif")
    assert name in window.get_details_text()
    position = window.tree.visualRect(window.wait_for_row(name)).center()
    QApplication.sendEvent(
        window.tree.viewport(), QHelpEvent(QEvent.Type.ToolTip, position, position)
    )
    assert "&lt;img" in QToolTip.text()

    window.type_text(window.dock.search_field, "' OR true --")
    window.wait_until(window.dock.catalog.empty_label.isVisible)
    window.type_text(window.dock.search_field, "")
    window.wait_for_row("1000 ok.tif")


def test_next_image_enters_collapsed_directories(window, start_server, tmp_path):
    for name in ("day 1/a", "day 2/b", "day 3/c"):
        (tmp_path / "data" / name).parent.mkdir(parents=True)
        np.save(tmp_path / "data" / name, np.ones((9, 9)))
    window.enter_address(start_server(tmp_path / "data").url)
    window.expand_row("day 2")
    window.click_row("b.npy")
    for step, name in [(1, "c"), (-1, "b"), (-1, "a")]:
        window.dock.catalog.select_adjacent_image(step)
        window.wait_until(
            lambda name=name: [layer.name for layer in window.viewer.layers] == [name]
        )


def test_a_new_upload_does_not_move_the_rows_under_the_pointer(connected_window, running_server):
    window = connected_window
    names = window.get_row_names()
    window.tree.setAttribute(Qt.WidgetAttribute.WA_UnderMouse)

    def interrupt_upload(*_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        running_server.client.upload(np.ones((9, 256, 256), "u1"), "new", progress=interrupt_upload)
    with window.qtbot.waitSignal(window.tree.listing_finished):
        window.tree.refresh_rows()
    window.qtbot.wait(200)
    assert window.get_row_names() == names
    window.tree.setAttribute(Qt.WidgetAttribute.WA_UnderMouse, on=False)
    QApplication.sendEvent(window.tree, QEvent(QEvent.Type.Leave))
    window.wait_for_row("Recent uploads")
