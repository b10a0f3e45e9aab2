"""Verify TLS server certificates, and store the fingerprints that the user has pinned."""

import os
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from napari_biotensor import errors
from napari_biotensor.client.transport.environment import get_environment_tls_settings
from napari_biotensor.protocol.credentials import compute_fingerprint, normalize_fingerprint
from napari_biotensor.protocol.links import Link
from napari_biotensor.system.directories import get_data_directory
from napari_biotensor.system.json_files import read_json_record, write_json_record

_PIN_FORMAT_VERSION = 1
# Values of `UntrustedServerError.reason`.
UNKNOWN_CERTIFICATE = "unknown_certificate"
CHANGED_CERTIFICATE = "changed_certificate"
_HANDSHAKE_TIMEOUT = 4.0

# The path or the content of a PEM file.
CertificateAuthority = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class TrustAnchor:
    """A trusted CA or certificate fingerprint. If both are empty, the system's CAs are trusted."""

    ca_pem: str = ""
    fingerprint: str = ""

    @classmethod
    def from_options(
        cls, ca: CertificateAuthority | None, fingerprint: str | None
    ) -> "TrustAnchor | None":
        """Return the anchor for `fingerprint`, or else for `ca`; None if neither is set."""
        if fingerprint:
            return cls(fingerprint=normalize_fingerprint(fingerprint))
        return cls(ca_pem=_read_ca_pem(ca)) if ca else None


def pin_fingerprint(link: Link, fingerprint: str) -> None:
    """Store `fingerprint` as that of the only trusted certificate at the address of `link`."""
    write_json_record(
        _get_pin_path(link),
        _PIN_FORMAT_VERSION,
        {"fingerprint": normalize_fingerprint(fingerprint)},
    )


def unpin_fingerprint(link: Link) -> None:
    """Delete the fingerprint that is pinned for the address of `link`, if any."""
    _get_pin_path(link).unlink(missing_ok=True)


def get_pinned_fingerprint(link: Link) -> str | None:
    """Return the fingerprint that is pinned for the address of `link`, or None."""
    path = _get_pin_path(link)
    try:
        return read_json_record(
            path, _PIN_FORMAT_VERSION, lambda fields: normalize_fingerprint(fields["fingerprint"])
        )
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise errors.BiotensorError(
            f"{path} is corrupt or from a newer napari-biotensor: delete it, or upgrade.", "bad_pin"
        ) from error


def verify_server(link: Link, anchor: TrustAnchor | None) -> tuple[TrustAnchor, dict[str, Any]]:
    """Verify the server's certificate against `anchor`, or against the default anchor of `link`.

    Return the anchor that was used, and the `FlightClient` options that enforce it. Raise
    `OSError` if the TLS handshake fails.
    """
    certificate_der = _fetch_certificate(link, _create_unverified_context())
    server_fingerprint = compute_fingerprint(certificate_der)
    anchor = anchor or _get_default_anchor(link, server_fingerprint)
    if anchor.fingerprint and anchor.fingerprint != server_fingerprint:
        raise errors.UntrustedServerError(
            f"The certificate of {link} differs from the trusted one, so the server may be an "
            f"impostor: only if its owner confirms the fingerprint {server_fingerprint}, "
            "pass that as tls_fingerprint= or BIOPB_TENSOR_TLS_FINGERPRINT.",
            CHANGED_CERTIFICATE,
            server_fingerprint,
        )
    if anchor.fingerprint:
        return anchor, _build_pinned_options(link, certificate_der)
    verifying_context = _create_verifying_context(anchor)
    try:
        _fetch_certificate(link, verifying_context)
    except ssl.SSLCertVerificationError as error:
        raise errors.UntrustedServerError(
            f"The certificate of {link} is not trusted ({error.verify_message.rstrip('.')}): if "
            f"its owner confirms the fingerprint {server_fingerprint}, pass that as "
            "tls_fingerprint= or BIOPB_TENSOR_TLS_FINGERPRINT.",
            UNKNOWN_CERTIFICATE,
            server_fingerprint,
        ) from error
    root_certificates = anchor.ca_pem or "".join(
        map(ssl.DER_cert_to_PEM_cert, verifying_context.get_ca_certs(True))
    )
    return anchor, {"tls_root_certs": root_certificates.encode()}


def _get_default_anchor(link: Link, server_fingerprint: str) -> TrustAnchor:
    """Select the anchor from the pinned fingerprint, the environment and the system's CAs."""
    pinned_fingerprint = get_pinned_fingerprint(link)
    if pinned_fingerprint != server_fingerprint:
        anchor = TrustAnchor.from_options(*get_environment_tls_settings(link))
        # A CA signs many certificates, so it never overrides a pinned fingerprint.
        if anchor and (anchor.fingerprint or not pinned_fingerprint):
            return anchor
    return TrustAnchor(fingerprint=pinned_fingerprint or "")


def _build_pinned_options(link: Link, certificate_der: bytes) -> dict[str, Any]:
    """Return options that make the certificate the only root, as gRPC cannot pin fingerprints."""
    from cryptography import x509

    certificate = x509.load_der_x509_certificate(certificate_der)
    if not certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc:
        raise errors.IncompatibleServerError(
            f"The certificate of {link} is valid only from {certificate.not_valid_before_utc:%F} "
            f"to {certificate.not_valid_after_utc:%F}: ask its owner to renew it.",
            "expired_certificate",
        )
    hostnames = [
        str(name.value).replace("*", "any")
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    if not hostnames:
        common_names = certificate.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)
        hostnames = [str(name.value) for name in common_names]
    # The pinned certificate identifies the server, so it does not have to list `link.host`.
    return {
        "tls_root_certs": ssl.DER_cert_to_PEM_cert(certificate_der).encode(),
        "override_hostname": hostnames[0] if hostnames else link.host,
    }


def _fetch_certificate(link: Link, context: ssl.SSLContext) -> bytes:
    """Perform a TLS handshake, and return the server's certificate in DER format."""
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection((link.host, link.port), _HANDSHAKE_TIMEOUT) as tcp_socket,
        context.wrap_socket(tcp_socket, server_hostname=link.host) as tls_socket,
    ):
        return tls_socket.getpeercert(binary_form=True) or b""


def _create_unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _create_verifying_context(anchor: TrustAnchor) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if anchor.ca_pem:
        context.load_verify_locations(cadata=anchor.ca_pem)
    else:
        import certifi

        context.load_default_certs()
        # Python on macOS does not load the system's CAs.
        context.load_verify_locations(certifi.where())
    return context


def _read_ca_pem(ca: CertificateAuthority) -> str:
    try:
        content = ca if isinstance(ca, bytes) else Path(ca).expanduser().read_bytes()
        pem = content.decode("ascii", errors="ignore")
        _create_unverified_context().load_verify_locations(cadata=pem)
    except (OSError, ValueError) as error:
        name = "tls_ca" if isinstance(ca, bytes) else f"The CA file {os.fspath(ca)}"
        raise errors.InvalidRequestError(
            f"{name} cannot be read; expected certificates in PEM format.", "bad_authority"
        ) from error
    return pem


def _get_pin_path(link: Link) -> Path:
    # One file per server, so that concurrent processes never overwrite each other's pins.
    return get_data_directory() / "trusted" / f"{quote(link.address.lower(), safe='')}.json"
