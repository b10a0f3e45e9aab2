"""Links that the reader passes to the dock, or cannot open."""

import pytest
from qtpy.QtCore import Qt

import napari_biotensor as bt
from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support.window import drop_on_widget


def test_server_link_opens_in_dock(window, quadrant_server):
    window.viewer.open(quadrant_server.url, plugin=PLUGIN_NAME)
    window.wait_for_row("a b.zarr")
    assert window.dock.address_bar.text() == quadrant_server.url


def test_missing_tensor_raises_in_script_and_notifies_on_drop(window, quadrant_server):
    link = f"{quadrant_server.url}/missing"
    with pytest.raises(bt.NotFoundError):
        window.viewer.open(link, plugin=PLUGIN_NAME)
    drop_on_widget(window.canvas, urls=[link])
    notification = window.wait_for_notification("has no image")
    assert notification.label.textFormat() == Qt.TextFormat.PlainText
