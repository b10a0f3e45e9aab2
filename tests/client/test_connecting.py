"""The errors of `connect` and `open`."""

import socket

import pytest

import napari_biotensor as bt
from tests.support.servers import TOKEN


def assert_single_sentence(message):
    assert message.endswith(".") and "\n" not in message and ". " not in message
    assert len(message) < 220


def test_open_errors_are_typed_and_have_one_sentence(start_server, plane):
    server = start_server(plane[0])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        closed_port_link = f"grpc://127.0.0.1:{listener.getsockname()[1]}/a"
    invalid_calls = [
        (bt.ServerUnavailableError, lambda: bt.open(closed_port_link)),
        (bt.AuthenticationError, lambda: bt.open(server.get_link(), token="wrong")),
        (bt.NotFoundError, lambda: bt.open(f"{server.url}/nothing")),
        (bt.LinkError, lambda: bt.open("grpc://host:port/a")),
    ]
    for error_type, invalid_call in invalid_calls:
        with pytest.raises(error_type) as exc_info:
            invalid_call()
        assert_single_sentence(str(exc_info.value))


def test_invalid_tls_options_are_rejected(self_signed_server, tmp_path):
    url = self_signed_server.url
    with pytest.raises(bt.InvalidRequestError, match="64 hex digits"):
        bt.connect(url, TOKEN, tls_fingerprint="ab:cd")
    with pytest.raises(bt.InvalidRequestError, match="PEM"):
        bt.connect(url, TOKEN, tls_ca=tmp_path / "missing.pem")
    with pytest.raises(bt.LinkError, match="not encrypted"):
        bt.connect(url.replace("+tls", ""), tls_fingerprint=self_signed_server.server.fingerprint)
