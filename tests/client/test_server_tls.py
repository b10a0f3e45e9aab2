"""The bundled server's TLS configuration, as clients observe it."""

import numpy as np
import pytest
from biopb.tensor import TensorFlightClient

import napari_biotensor as bt
from tests.support import certificates
from tests.support.servers import TOKEN


def test_non_loopback_server_requires_tls(self_signed_server):
    assert self_signed_server.url.startswith("grpc+tls://")
    with pytest.raises(bt.ServerUnavailableError, match=r"grpc\+tls://"):
        bt.connect(self_signed_server.url.replace("+tls", ""), TOKEN)


def test_server_rejects_unusable_certificate_files(start_server, tmp_path):
    _, certificate, key = certificates.issue_certificate(tmp_path / "valid")
    _, expired_certificate, expired_key = certificates.issue_certificate(
        tmp_path / "old", validity_days=-1
    )
    for tls_files, message in (
        ((certificate, expired_key), "not the key"),
        ((expired_certificate, expired_key), "expired"),
        ((key, key), "PEM"),
    ):
        with pytest.raises(bt.InvalidRequestError, match=message):
            start_server(tls_files=tls_files)


def test_official_client_reads_over_tls_with_the_fingerprint(self_signed_server, plane):
    official_client = TensorFlightClient(
        self_signed_server.url.replace("grpc+tls", "grpcs"),
        token=TOKEN,
        tls_fingerprint=self_signed_server.server.fingerprint,
    )
    array = official_client.get_tensor(self_signed_server.get_array_id())
    np.testing.assert_array_equal(array.compute(), plane[1])
    official_client.close()
