"""Server certificates that are signed by a private certificate authority (CA)."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def issue_certificate(directory, host="localhost", validity_days=30):
    """Create a CA, and a certificate for `host` that expires after `validity_days`.

    Return the paths of the CA certificate, the server certificate and the server key.
    """
    directory.mkdir(exist_ok=True)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_builder = _create_builder("Institute", ca_key, 30).add_extension(
        x509.BasicConstraints(ca=True, path_length=None), critical=True
    )
    leaf_builder = _create_builder(host, key, validity_days).add_extension(
        x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False
    )
    ca_file, certificate_file, key_file = (
        directory / name for name in ("ca.pem", "cert.pem", "key.pem")
    )
    for file, builder in ((ca_file, ca_builder), (certificate_file, leaf_builder)):
        file.write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    key_file.write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return [ca_file, certificate_file, key_file]


def _create_builder(common_name, key, days):
    issuer = x509.Name.from_rfc4514_string("CN=Institute")
    subject = x509.Name.from_rfc4514_string(f"CN={common_name}")
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=90),
        now + timedelta(days=days),
    )
