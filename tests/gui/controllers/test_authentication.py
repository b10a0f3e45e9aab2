"""Prompts for tokens and certificates."""

import keyring
import pytest
from keyring.backend import KeyringBackend

import napari_biotensor as bt
from napari_biotensor.client.transport import channel
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.server.flight import tls
from tests.support import servers
from tests.support.upstream import UpstreamServer


class MemoryKeyring(KeyringBackend):
    """A keyring backend that stores passwords in a dictionary, by user name."""

    priority = 1

    def __init__(self):
        super().__init__()
        self.passwords = {}

    def get_password(self, service, username):
        return self.passwords.get(username)

    def set_password(self, service, username, password):
        self.passwords[username] = password

    def delete_password(self, service, username):
        del self.passwords[username]


@pytest.fixture
def stored_tokens():
    """The content of a temporary keyring: tokens by server URL."""
    original_keyring = keyring.get_keyring()
    memory_keyring = MemoryKeyring()
    keyring.set_keyring(memory_keyring)
    yield memory_keyring.passwords
    keyring.set_keyring(original_keyring)


def test_token_is_requested_on_demand_and_stored_only_for_its_server(
    window, start_server, data_directory, stored_tokens
):
    running_server = start_server(data_directory, register_token=False)
    window.enter_address(running_server.url.removeprefix("grpc://"))
    window.type_text(window.wait_for_notification("needs a token").input_field, "wrong")
    prompt = window.wait_for_notification("did not accept")
    prompt.checkbox.click()
    window.type_text(prompt.input_field, servers.TOKEN)
    window.wait_for_row("cells.zarr")
    assert stored_tokens == {running_server.url: servers.TOKEN}

    get_default_services().authenticator._token_by_url.clear()
    with UpstreamServer(token="another") as other_server:
        window.enter_address(other_server.url)
        window.wait_for_notification("needs a token")
        assert not other_server.authorizations
    window.enter_address(running_server.url)
    window.wait_until(lambda: not window.get_notification_texts())

    window.choose_action(window.dock.locations_menu, "Forget this server")
    window.wait_until(lambda: not stored_tokens)


def test_unknown_certificate_is_shown_and_pinned_after_confirmation(
    window, start_server, data_directory, tmp_path
):
    tls.load_or_create_certificate(tmp_path, "127.0.0.1")
    (pem_path,) = tmp_path.glob("*.pem")
    running_server = start_server(
        data_directory, register_token=False, token=None, tls_files=(pem_path, pem_path)
    )
    window.enter_address(running_server.url.removeprefix("grpc+tls://"))
    prompt_text = window.wait_for_notification("fingerprint").label.text()
    assert running_server.server.fingerprint in prompt_text.replace(" ", "")
    window.answer_notification("fingerprint", "Trust")
    window.wait_for_row("cells.zarr")
    assert bt.connect(running_server.url).tensors()


def test_token_is_sent_unencrypted_only_after_confirmation(window, monkeypatch):
    # Treat the loopback address as a remote host.
    monkeypatch.setattr(channel, "is_loopback", lambda host: False)
    with UpstreamServer(token="secret") as server:
        window.enter_address(server.url)
        window.type_text(window.wait_for_notification("needs a token").input_field, "secret")
        window.wait_for_notification("is not encrypted")
        assert not server.authorizations
        window.answer_notification("is not encrypted", "Send it anyway")
        window.wait_until(lambda: window.dock.connection.client)
        assert server.authorizations
