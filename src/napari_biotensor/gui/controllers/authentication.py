"""Prompts for a server's token and certificate, shown only when the server requires them."""

import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from napari_biotensor.client.api import Client
from napari_biotensor.client.chunks.disk_cache import clear_server_chunks
from napari_biotensor.client.connecting import create_client
from napari_biotensor.client.transport import trust
from napari_biotensor.errors import AuthenticationError, UntrustedServerError
from napari_biotensor.gui.tasks.task import Task
from napari_biotensor.protocol.links import FINGERPRINT_OPTION, Link

T = TypeVar("T")

_KEYRING_SERVICE = "napari-biotensor"


class Authenticator:
    """Holds the tokens and consents that the user has given, until the process exits."""

    def __init__(self) -> None:
        self._token_by_url: dict[str, str] = {}
        self._plaintext_urls: set[str] = set()

    def connect_to_server(
        self, link: Link, first_request: Callable[[Client], T], task: Task | None
    ) -> tuple[Client, T]:
        """Return a client that the server accepts, and the result of `first_request`.

        Prompts are shown through `task`. Without one, the error is raised instead.
        """
        url = link.server_url
        token = self._token_by_url.get(url)
        has_tried_keyring = should_store_token = False
        while True:
            try:
                client = create_client(link, token, allow_plaintext=url in self._plaintext_urls)
                result = first_request(client)
            except UntrustedServerError as error:
                if task is None or error.reason != trust.UNKNOWN_CERTIFICATE:
                    raise
                _confirm_certificate(link, error.fingerprint, task)
            except AuthenticationError as error:
                if error.reason == "plaintext_token" and task:
                    _confirm_plaintext(link, task)
                    self._plaintext_urls.add(url)
                    continue
                stored_token = None if has_tried_keyring else _load_token(url)
                has_tried_keyring = True
                if stored_token and stored_token != token:
                    token = stored_token
                elif task:
                    token, should_store_token = _ask_for_token(link, task, was_refused=bool(token))
                else:
                    raise
            else:
                if token:
                    self._token_by_url[url] = token
                if token and should_store_token and task:
                    _store_token(url, token, task)
                return client, result

    def forget_server(self, link: Link) -> None:
        """Delete the server's token, trusted certificate, plaintext consent and cached chunks."""
        import keyring

        self._token_by_url.pop(link.server_url, None)
        self._plaintext_urls.discard(link.server_url)
        trust.unpin_fingerprint(link)
        clear_server_chunks(link)
        with suppress(keyring.errors.KeyringError):
            keyring.delete_password(_KEYRING_SERVICE, link.server_url)


def _confirm_certificate(link: Link, fingerprint: str, task: Task) -> None:
    invited_fingerprint = dict(link.options).get(FINGERPRINT_OPTION)
    if invited_fingerprint is None:
        # The spaces let the label wrap.
        grouped_digits = " ".join(textwrap.wrap(fingerprint, 16))
        task.ask_user(
            f"{link.address} is new to this computer. Its certificate's fingerprint is "
            f"{grouped_digits}. Trust it only if its owner sees the same one.",
            "Trust",
        )
    elif invited_fingerprint.lower() != fingerprint.lower():
        raise AuthenticationError(
            f"The certificate of {link.address} is not the one in the invitation: ask its owner "
            "for a new invitation."
        )
    trust.pin_fingerprint(link, fingerprint)


def _confirm_plaintext(link: Link, task: Task) -> None:
    task.ask_user(
        f"The connection to {link.address} is not encrypted, so others on the network "
        "could read the token.",
        "Send it anyway",
    )


def _ask_for_token(link: Link, task: Task, *, was_refused: bool) -> tuple[str | None, bool]:
    """Return the token that the user enters, and whether to store it in the keyring."""
    import keyring

    has_keyring = keyring.get_keyring().priority > 0
    problem = "did not accept the token" if was_refused else "needs a token"
    answer = task.ask_user(
        f"{link.address} {problem}. Its owner has one for you.",
        "Connect",
        input_label="Token",
        checkbox_label="Remember in the system keyring" if has_keyring else "",
    )
    return answer.input_text.strip() or None, answer.is_checked


def _load_token(url: str) -> str | None:
    import keyring

    try:
        return keyring.get_password(_KEYRING_SERVICE, url)
    except keyring.errors.KeyringError:  # There is no keyring, or it stays locked.
        return None


def _store_token(url: str, token: str, task: Task) -> None:
    import keyring

    try:
        keyring.set_password(_KEYRING_SERVICE, url, token)
    except keyring.errors.KeyringError as error:
        task.ask_user(
            f"The keyring did not take the token ({error}), so it lasts until napari closes.",
            "Go on",
        )
