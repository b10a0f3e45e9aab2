"""The BIOPB_TENSOR_* variables apply only to the server in BIOPB_TENSOR_URL."""

import pickle

import pytest

import napari_biotensor as bt
from tests.support.servers import TOKEN
from tests.support.upstream import UpstreamServer


def test_token_variable_is_sent_only_to_the_configured_server(monkeypatch):
    with UpstreamServer(token=TOKEN) as configured_server, UpstreamServer() as other_server:
        monkeypatch.setenv("BIOPB_TENSOR_URL", configured_server.url)
        monkeypatch.setenv("BIOPB_TENSOR_TOKEN", TOKEN)
        bt.connect(configured_server.url)
        bt.connect(other_server.url)
        assert configured_server.authorizations and not other_server.authorizations


def test_tls_variables_apply_unless_another_server_is_configured(ca_signed_server, monkeypatch):
    link, ca_path, server = ca_signed_server
    for name, value in (("CA", ca_path), ("FINGERPRINT", server.server.fingerprint)):
        with monkeypatch.context() as patch:
            patch.setenv(f"BIOPB_TENSOR_TLS_{name}", str(value))
            client = bt.connect(link, TOKEN)
            patch.setenv("BIOPB_TENSOR_URL", "grpc+tls://localhost:1")
            with pytest.raises(bt.UntrustedServerError):
                bt.connect(link, TOKEN)
        # A worker process has neither the variables nor the pinned fingerprints.
        pickle.loads(pickle.dumps(client.connection)).check_token()
