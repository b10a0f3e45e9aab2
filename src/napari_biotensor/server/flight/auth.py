"""Bearer token authentication."""

import hmac
import secrets
from pathlib import Path

from pyarrow import flight

from napari_biotensor.errors import AuthenticationError
from napari_biotensor.protocol.credentials import read_token
from napari_biotensor.system.json_files import write_private_file

MIDDLEWARE_KEY = "auth"


def create_token() -> str:
    return secrets.token_urlsafe(32)


def load_or_create_token(file: Path) -> str:
    """Return the token in `file`. Create the file with a random token if it does not exist."""
    if not file.exists():
        write_private_file(file, create_token() + "\n", replace=False)
    return read_token(file)


def make_token_error() -> AuthenticationError:
    return AuthenticationError("The bearer token is missing or invalid.", "bad_token")


class TokenMiddleware(flight.ServerMiddleware):  # type: ignore[misc]
    """The authentication result of one call."""

    def __init__(self, is_authenticated: bool) -> None:
        self.is_authenticated = is_authenticated


class TokenMiddlewareFactory(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    """Checks each call's token. It rejects no call, as `health` and signed tickets need none."""

    def __init__(self, token: str | None) -> None:
        self._expected_header = f"Bearer {token}".encode() if token else None

    def start_call(self, info: flight.CallInfo, headers: dict[str, list[str]]) -> TokenMiddleware:
        if self._expected_header is None:
            return TokenMiddleware(is_authenticated=True)
        is_authenticated = any(
            hmac.compare_digest(value.encode(errors="replace"), self._expected_header)
            for value in headers.get("authorization", ())
        )
        return TokenMiddleware(is_authenticated)
