"""Dropping links and files on the dock and the canvas."""

from qtpy.QtCore import QUrl

import napari_biotensor as bt
from napari_biotensor.gui.controllers.services import get_default_services
from tests.support.window import drop_on_widget


def test_dropped_links_and_paths_are_opened(window, running_server, data_directory):
    assert drop_on_widget(window.dock, text=f" {running_server.url}\n")
    window.wait_for_row("cells.zarr")
    assert drop_on_widget(window.canvas, text=running_server.get_link("well 2"))
    window.wait_for_layers(1)
    assert drop_on_widget(window.dock, urls=[running_server.get_link("well 10")])
    window.wait_for_layers(2)
    assert not drop_on_widget(window.dock, text="no link")

    file_url = QUrl.fromLocalFile(str(data_directory / "cells.zarr"))
    assert drop_on_widget(window.dock, urls=[file_url])
    link = window.wait_for_layers(4)[-1].metadata["biotensor"]["link"]
    assert get_default_services().local_server.owns_link(bt.connect(link).connection.link)
