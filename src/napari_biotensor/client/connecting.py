"""`connect`, and the connection keywords of every function that takes a link."""

import os
from typing import TypedDict, Unpack

from napari_biotensor.client.api import Client
from napari_biotensor.client.context import get_default_context
from napari_biotensor.client.transport.channel import Credentials
from napari_biotensor.client.transport.connection import DEFAULT_TIMEOUT, Connection
from napari_biotensor.client.transport.trust import TrustAnchor
from napari_biotensor.errors import LinkError
from napari_biotensor.protocol.links import Link, parse_link


class ConnectionOptions(TypedDict, total=False):
    """The keywords that `connect`, `open`, `export` and `keep_offline` share.

    Each of these functions also takes `token`.

    Attributes
    ----------
    timeout : float, default 30
        Seconds after which a call fails, including its retries. A transfer of pixels fails when
        the server has been silent for this long, so that a large one can finish.
    tls_ca : str, path-like or bytes, optional
        The certificate authority to trust: a PEM file or its content.
    tls_fingerprint : str, optional
        SHA-256 of the server certificate to trust. Without this or `tls_ca`, the order is the
        certificate stored for the server, the ``BIOPB_TENSOR_TLS_*`` variables, and the
        system's authorities.
    allow_plaintext : bool, default False
        Allow the token to be sent to another machine without TLS.
    """

    timeout: float
    tls_ca: str | os.PathLike[str] | bytes | None
    tls_fingerprint: str | None
    allow_plaintext: bool


def connect(url: str, token: str | None = None, **options: Unpack[ConnectionOptions]) -> Client:
    """Connect to a tensor server, and verify the token.

    Parameters
    ----------
    url : str
        A link to the server or to one of its tensors, or ``host:port``.
    token : str, optional
        The server's token. That of a server that you run on this machine is found automatically.
    **options
        `timeout`, `tls_ca`, `tls_fingerprint` and `allow_plaintext`; see `ConnectionOptions`.

    Returns
    -------
    Client

    Raises
    ------
    LinkError
        If `url` is malformed.
    ServerUnavailableError
        If the server does not answer.
    AuthenticationError, UntrustedServerError
        If the token is refused, or the certificate is not trusted.
    """
    client = create_client(parse_link(str(url)), token, **options)
    client.connection.check_token()
    return client


def create_client(
    link: Link,
    token: str | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    tls_ca: str | os.PathLike[str] | bytes | None = None,
    tls_fingerprint: str | None = None,
    allow_plaintext: bool = False,
) -> Client:
    """Connect without verifying the token, for a caller whose next request does that."""
    if (tls_ca or tls_fingerprint) and not link.tls:
        raise LinkError(
            f"tls_ca and tls_fingerprint require TLS, but {link.server_url} is not encrypted: "
            f"use grpc+tls://{link.address}."
        )
    trust_anchor = TrustAnchor.from_options(tls_ca, tls_fingerprint)
    credentials = Credentials(token, trust_anchor, allow_plaintext)
    client = Client(Connection(link, get_default_context(), credentials, timeout))
    client.health()
    return client
