"""Read the BIOPB_TENSOR_* variables, which are scoped to the server in BIOPB_TENSOR_URL."""

import os

from napari_biotensor.errors import LinkError
from napari_biotensor.protocol.links import Link, parse_link


def get_environment_token(link: Link) -> str | None:
    """Return BIOPB_TENSOR_TOKEN if BIOPB_TENSOR_URL is the server of `link`.

    The condition prevents a link from sending the token to another server.
    """
    if _get_environment_link() != link.with_array_id(""):
        return None
    return os.environ.get("BIOPB_TENSOR_TOKEN")


def get_environment_tls_settings(link: Link) -> tuple[str | None, str | None]:
    """Return the CA file and the fingerprint, unless BIOPB_TENSOR_URL is another server."""
    if _get_environment_link() not in (None, link.with_array_id("")):
        return None, None
    return (
        os.environ.get("BIOPB_TENSOR_TLS_CA", "").strip() or None,
        os.environ.get("BIOPB_TENSOR_TLS_FINGERPRINT", "").strip() or None,
    )


def _get_environment_link() -> Link | None:
    try:
        return parse_link(os.environ.get("BIOPB_TENSOR_URL", "")).with_array_id("")
    except LinkError:
        return None
