"""The dock's commands for the disk cache."""

import numpy as np
import pytest

from napari_biotensor.client.chunks import disk_cache


@pytest.fixture
def cached_server(window, start_remote_server, plane):
    """The proxy of a remote server whose image is in the disk cache."""
    proxy, client = start_remote_server(plane[0])
    np.asarray(client.open(client.tensors()[0].array_id))
    assert disk_cache.open_disk_cache().get_used_bytes()
    return proxy


def test_dialog_clears_the_cache_and_saves_its_size(window, cached_server):
    window.choose_action(window.dock.locations_menu, "Disk cache settings…")
    dialog = window.dialog
    window.click_button(dialog.buttons["Clear"])
    window.wait_until(lambda: "holds 0 B" in dialog.message_label.text())
    dialog.size_field.setValue(2.5)
    window.click_button(dialog.buttons["Save"])
    expected_settings = disk_cache.DiskCacheSettings(True, 2.5)
    window.wait_until(lambda: disk_cache.read_cache_settings() == expected_settings)


def test_forgetting_a_server_deletes_its_chunks(window, cached_server):
    window.enter_address(cached_server.url)
    window.wait_for_row("plane.zarr")
    window.choose_action(window.dock.locations_menu, "Forget this server")
    window.wait_until(lambda: not disk_cache.open_disk_cache().get_used_bytes())
