"""Verification of TLS certificates by fingerprint, pin and CA."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from napari_biotensor.client.transport import trust
from napari_biotensor.system.directories import get_data_directory
from tests.support import certificates, servers
from tests.support.servers import TOKEN


@pytest.fixture(autouse=True)
def pin_cleanup():
    yield
    shutil.rmtree(get_data_directory() / "trusted", ignore_errors=True)


def test_unknown_certificate_error_contains_the_fingerprint(self_signed_server):
    with pytest.raises(bt.UntrustedServerError, match="tls_fingerprint=") as exc_info:
        bt.connect(self_signed_server.url, TOKEN)
    error = pickle.loads(pickle.dumps(exc_info.value))
    assert error.reason == "unknown_certificate"
    assert error.fingerprint == self_signed_server.server.fingerprint
    assert error.fingerprint in str(error)


@pytest.mark.parametrize("prefix", ["", " ", "SHA256:", "sha256 Fingerprint="])
def test_fingerprint_is_accepted_in_common_formats(self_signed_server, plane, prefix):
    formatted_fingerprint = (
        prefix + bytes.fromhex(self_signed_server.server.fingerprint).hex(":").upper() + "\n"
    )
    array = bt.open(
        self_signed_server.get_link(), token=TOKEN, tls_fingerprint=formatted_fingerprint
    )
    np.testing.assert_array_equal(array, plane[1])


def test_pinned_certificate_is_trusted_and_a_changed_one_is_rejected(plane, tmp_path):
    options = {"host": "0.0.0.0", "register_token": False}
    with servers.run_server(plane[0], state_directory=tmp_path / "one", **options) as first_server:
        link = first_server.client.connection.link
        trust.pin_fingerprint(link, first_server.server.fingerprint)
        array = bt.open(first_server.get_link(), token=TOKEN)
    with servers.run_server(plane[0], state_directory=tmp_path / "one", port=link.port, **options):
        np.testing.assert_array_equal(array, plane[1])
    get_default_context().chunk_cache.clear()
    with servers.run_server(
        plane[0], state_directory=tmp_path / "two", port=link.port, **options
    ) as other_server:
        for request in (lambda: np.asarray(array), lambda: bt.connect(link, TOKEN)):
            with pytest.raises(bt.UntrustedServerError) as exc_info:
                request()
            assert exc_info.value.reason == "changed_certificate"
            assert exc_info.value.fingerprint == other_server.server.fingerprint
        trust.unpin_fingerprint(link)
        with pytest.raises(bt.UntrustedServerError) as exc_info:
            bt.connect(link, TOKEN)
        assert exc_info.value.reason == "unknown_certificate"


def test_corrupt_pin_file_raises_instead_of_being_ignored(self_signed_server):
    trust.pin_fingerprint(
        self_signed_server.client.connection.link, self_signed_server.server.fingerprint
    )
    (pin_path,) = (get_data_directory() / "trusted").iterdir()
    pin_path.write_text("{")
    with pytest.raises(bt.BiotensorError, match="is corrupt"):
        bt.connect(self_signed_server.url, TOKEN)


def test_ca_signed_certificate_is_trusted_by_ca_or_fingerprint(ca_signed_server, tmp_path):
    link, ca_path, server = ca_signed_server
    for tls_options in (
        {"tls_ca": ca_path},
        {"tls_ca": ca_path.read_bytes()},
        {"tls_fingerprint": server.server.fingerprint},
    ):
        assert bt.connect(link, TOKEN, **tls_options).tensors()
    other_ca_path = certificates.issue_certificate(tmp_path / "other")[0]
    for address, ca in ((link, other_ca_path), (replace(link, host="127.0.0.1"), ca_path)):
        with pytest.raises(bt.UntrustedServerError):
            bt.connect(address, TOKEN, tls_ca=ca)


def test_system_cas_are_trusted(ca_signed_server, monkeypatch):
    link, ca_path, _ = ca_signed_server
    with pytest.raises(bt.UntrustedServerError):
        bt.connect(link, TOKEN)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_path))
    assert bt.connect(link, TOKEN).tensors()


def test_ca_does_not_override_a_pinned_fingerprint(ca_signed_server, monkeypatch):
    link, ca_path, _ = ca_signed_server
    trust.pin_fingerprint(link, "0" * 64)
    monkeypatch.setenv("BIOPB_TENSOR_TLS_CA", str(ca_path))
    with pytest.raises(bt.UntrustedServerError) as exc_info:
        bt.connect(link, TOKEN)
    assert exc_info.value.reason == "changed_certificate"
