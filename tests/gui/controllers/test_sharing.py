"""Sharing a folder from the dock."""

from dataclasses import replace

import pytest
from qtpy.QtWidgets import QApplication, QFileDialog

import napari_biotensor as bt
from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.local_server import get_local_server
from napari_biotensor.protocol.links import parse_link
from tests.support import images, servers


def share_directory(window, directory, monkeypatch, *, with_options):
    """Return the invitation, with the loopback address, and the token."""
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(directory))
    window.choose_action(window.dock.locations_menu, "Share folder…")
    window.dialog.work_checkbox.setChecked(with_options)
    window.dialog.uploads_checkbox.setChecked(with_options)
    window.click_button(window.dialog.buttons["Share"])
    window.wait_until(window.dock.share_banner.isVisible)
    texts = []
    for label in ("Copy invitation", "Copy token"):
        window.click_button(window.dock.share_banner.frame.buttons[label])
        texts.append(QApplication.clipboard().text())
    assert texts[1] not in texts[0]
    return replace(parse_link(texts[0]), host="127.0.0.1"), texts[1]


@pytest.mark.parametrize("with_options", [False, True])
def test_share_has_my_work_and_accepts_uploads_only_if_asked(
    window, data_directory, monkeypatch, with_options
):
    mask = images.make_noise((50, 60)) > 9
    image_id = get_local_server().find_image_link(data_directory / "well 2.npy", None).array_id
    get_local_server().get_client().upload(mask, "mine", labels_of=image_id)
    link, token = share_directory(window, data_directory, monkeypatch, with_options=with_options)
    client = bt.connect(link.server_url, token, tls_fingerprint=dict(link.options)["fingerprint"])
    assert any(entry.array_id.endswith("/mine") for entry in client.tensors()) == with_options
    assert client.health()["writable"] == with_options
    server = get_viewer_controller(window.viewer).sharing.server
    window.click_button(window.dock.share_banner.frame.buttons["Stop"])
    assert not server.is_running and not window.dock.share_banner.isVisible()


def test_invitation_replaces_the_comparison_of_fingerprints(
    window, data_directory, monkeypatch, tmp_path
):
    link, token = share_directory(window, data_directory, monkeypatch, with_options=False)
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "colleague"))
    window.enter_address(f"{link.server_url}?fingerprint={'0' * 64}")
    window.answer_notification("not the one in the invitation", "Dismiss")
    window.enter_address(f"{link.server_url}?fingerprint={dict(link.options)['fingerprint']}")
    window.type_text(window.wait_for_notification("needs a token").input_field, token)
    window.wait_for_row("cells.zarr")


def test_exit_of_the_server_is_reported_and_closing_the_window_stops_it(
    window, data_directory, monkeypatch
):
    sharing = get_viewer_controller(window.viewer).sharing
    share_directory(window, data_directory, monkeypatch, with_options=False)
    servers.kill_process(sharing.server.pid)
    window.wait_for_notification("data is no longer shared")
    share_directory(window, data_directory, monkeypatch, with_options=False)
    server = sharing.server
    window.viewer.close()
    window.wait_until(lambda: not server.is_running)
