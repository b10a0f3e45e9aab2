"""Servers for the client tests."""

from dataclasses import replace

import pytest

from tests.support import certificates
from tests.support.upstream import UpstreamServer


@pytest.fixture
def upstream():
    with UpstreamServer() as server:
        yield server


@pytest.fixture
def self_signed_server(start_server, plane):
    """A server that generates its certificate, because it is not bound to loopback."""
    return start_server(plane[0], host="0.0.0.0", register_token=False)


@pytest.fixture
def ca_signed_server(start_server, plane, tmp_path):
    """The link to a server with a CA-signed certificate, the CA's file, and the server."""
    ca_path, *tls_files = certificates.issue_certificate(tmp_path / "tls")
    server = start_server(plane[0], tls_files=tuple(tls_files), register_token=False)
    return replace(server.client.connection.link, host="localhost"), ca_path, server
