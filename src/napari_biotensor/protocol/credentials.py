"""Validation and normalization of bearer tokens and TLS certificate fingerprints."""

import hashlib
import re
from pathlib import Path

from napari_biotensor.errors import AuthenticationError, InvalidRequestError

# gRPC rejects much longer headers.
_TOKEN_PATTERN = re.compile(r"[!-~]{1,4096}")


def compute_fingerprint(der: bytes) -> str:
    """Return the SHA-256 of a DER-encoded certificate, in lowercase hexadecimal."""
    return hashlib.sha256(der).hexdigest()


def normalize_fingerprint(text: str) -> str:
    """Return 64 lowercase hex digits. `text` may have capitals, colons, spaces or a prefix."""
    digits = re.sub(r"^sha-?256(fingerprint)?=?", "", re.sub(r"[\s:]", "", text.lower()))
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        # The message omits `text`, which could be a token that was pasted by mistake.
        raise InvalidRequestError(
            "The TLS fingerprint must be a SHA-256 digest of 64 hex digits; got other text of "
            f"length {len(digits)}. Copy the entire fingerprint that the server prints.",
            "malformed_fingerprint",
        )
    return digits


def normalize_token(token: str, description: str = "The token") -> str:
    """Strip and validate `token`. `description` is the subject of the error message."""
    token = token.strip()
    if not _TOKEN_PATTERN.fullmatch(token):
        raise AuthenticationError(
            f"{description} must be 1 to 4096 ASCII letters, digits or punctuation characters, "
            "without spaces.",
            "malformed_token",
        )
    return token


def read_token(path: Path) -> str:
    """Read and validate the token in a UTF-8 file, which may have a byte order mark."""
    text = path.expanduser().read_text("utf-8-sig", errors="replace")
    return normalize_token(text, f"The token in {path}, saved as UTF-8,")
