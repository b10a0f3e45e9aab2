"""Parse and format links: `grpc://host:port/<percent-encoded array id>?option=value`."""

import ipaddress
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from napari_biotensor.errors import LinkError
from napari_biotensor.system.pasted_text import strip_quotes

DEFAULT_PORT = 8815
# The option of an invitation, which is a server's link with the SHA-256 of its certificate.
FINGERPRINT_OPTION = "fingerprint"
_USES_TLS_BY_SCHEME = {"grpc": False, "grpc+tcp": False, "grpc+tls": True, "grpcs": True}
_HOST_PATTERN = re.compile(r"[\w.:%-]+")
_EXAMPLE_LINK = f"grpc://host:{DEFAULT_PORT}/array_id"


@dataclass(frozen=True)
class Link:
    """The address of a server or, if `array_id` is set, of one of its tensors."""

    host: str
    port: int = DEFAULT_PORT
    tls: bool = False
    array_id: str = ""
    options: tuple[tuple[str, str], ...] = ()

    @property
    def address(self) -> str:
        """`host:port`, with brackets around an IPv6 host."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def server_url(self) -> str:
        """The link without its array id and options."""
        return f"{'grpc+tls' if self.tls else 'grpc'}://{self.address}"

    def with_array_id(self, array_id: str, **options: str) -> "Link":
        """Return a link to `array_id` on the same server, with only the provided `options`."""
        return replace(self, array_id=array_id, options=tuple(options.items()))

    def __str__(self) -> str:
        if not self.array_id:
            return self.server_url
        # napari also passes a link to its built-in readers if it contains ".zarr/" or ends with a
        # file extension. The escaped slash and the trailing "#" prevent that.
        path = re.sub(r"(?i)(\.zarr)/", r"\1%2F", quote(self.array_id, safe="/@:"))
        url = f"{self.server_url}/{path}"
        if self.options:
            return f"{url}?{urlencode(self.options)}"
        return f"{url}#" if "." in path else url


def is_link(text: str) -> bool:
    """Return whether `text` starts with a link scheme, even if the remainder is malformed."""
    scheme, separator, _ = _strip_delimiters(text).partition("://")
    return bool(separator) and scheme.lower() in _USES_TLS_BY_SCHEME


def parse_link(text: str) -> Link:
    """Parse a link or a bare `host:port`. Errors never quote `text`, which may contain a secret."""
    text = _strip_delimiters(text)
    try:
        parts = urlsplit(text if "://" in text else f"grpc://{text}")
        port = DEFAULT_PORT if parts.port is None else parts.port
        array_id = unquote(parts.path.strip("/"), errors="strict")
    except ValueError:
        raise _make_link_error("its host, port or percent-encoding is malformed") from None
    options = tuple(parse_qsl(parts.query))
    if parts.scheme not in _USES_TLS_BY_SCHEME:
        raise _make_link_error("it must start with grpc:// or grpc+tls://")
    if "@" in parts.netloc or any(name.lower() == "token" for name, _ in options):
        raise LinkError("A link must not contain a token or password: pass the token separately.")
    if not _HOST_PATTERN.fullmatch(parts.hostname or ""):
        raise _make_link_error("its host name is missing or invalid")
    if port == 0:
        raise _make_link_error("its port is 0")
    return Link(parts.hostname or "", port, _USES_TLS_BY_SCHEME[parts.scheme], array_id, options)


def parse_tensor_link(text: str) -> Link:
    """Parse a link that must have an array id."""
    link = parse_link(text)
    if not link.array_id:
        raise LinkError(f"This link names a server, not a tensor: write it as {link}/array_id.")
    return link


@lru_cache(256)
def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address, without a DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _strip_delimiters(text: str) -> str:
    """Strip the whitespace, quotes and brackets around a link pasted from a chat or an email."""
    return strip_quotes(text).strip('<>"“”\ufeff').strip()


def _make_link_error(cause: str) -> LinkError:
    return LinkError(f"This is not a valid link, because {cause}: write it as {_EXAMPLE_LINK}.")
