"""The server's certificate: provided by the user, or self-signed and stored for reuse."""

import ipaddress
import socket
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.credentials import compute_fingerprint
from napari_biotensor.system.json_files import write_private_file

# Clients pin the fingerprint, so each of them would reject a renewed certificate.
_VALIDITY_PERIOD = timedelta(days=3650)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class ServerCertificate:
    """A certificate chain, its private key, and the SHA-256 fingerprint of its leaf."""

    chain_pem: bytes
    key_pem: bytes = field(repr=False)
    fingerprint: str


def load_certificate(certificate_file: Path, key_file: Path) -> ServerCertificate:
    """Load a chain, leaf first, and its key from PEM files. Both may be the same file."""
    try:
        chain = x509.load_pem_x509_certificates(certificate_file.read_bytes())
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except (ValueError, TypeError) as error:
        raise InvalidRequestError(
            f"The certificate {certificate_file} and the key {key_file} must be PEM files, "
            "and the key must have no passphrase."
        ) from error
    if key.public_key() != chain[0].public_key():
        raise InvalidRequestError(
            f"{key_file} is not the key of the first certificate in {certificate_file}."
        )
    if chain[0].not_valid_after_utc < datetime.now(UTC):
        raise InvalidRequestError(f"The certificate {certificate_file} has expired: replace it.")
    return ServerCertificate(
        b"".join(certificate.public_bytes(_PEM) for certificate in chain),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        compute_fingerprint(chain[0].public_bytes(serialization.Encoding.DER)),
    )


def load_or_create_certificate(state_directory: Path, host: str) -> ServerCertificate:
    """Load the self-signed certificate in `state_directory`, and create it if it is missing."""
    file = state_directory / "tls.pem"
    if not file.exists():
        write_private_file(file, _create_self_signed_pem(host), replace=False)
    return load_certificate(file, file)


def _create_self_signed_pem(host: str) -> str:
    """Return a new self-signed certificate followed by its private key."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, "napari-biotensor")])
    hosts = dict.fromkeys(["localhost", "127.0.0.1", "::1", socket.gethostname(), host])
    alternative_names = x509.SubjectAlternativeName(map(_to_alternative_name, hosts))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # Backdated to allow for clock skew.
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _VALIDITY_PERIOD)
        .add_extension(alternative_names, critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    key_pem = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(_PEM) + key_pem).decode()


def _to_alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
