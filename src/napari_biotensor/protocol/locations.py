"""Tell the kinds of location apart: a link, a path, and the URL of a remote store."""

import os
import platform
import re
from urllib.parse import urlencode, urlsplit
from urllib.request import url2pathname

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.links import is_link
from napari_biotensor.protocol.series.pattern import is_series_path, shorten_pattern
from napari_biotensor.system.pasted_text import expand_path, strip_quotes

# The environment variable in which a parent passes a JSON list of locations to its server.
LOCATIONS_VARIABLE = "NAPARI_BIOTENSOR_LOCATIONS"
_STORE_URL_PATTERN = re.compile(r"(https?|s3)://", re.IGNORECASE)
_PATH_PATTERN = re.compile(r"[/~\\]|\.\.?([/\\]|$)|[a-z]:[/\\]|file:", re.IGNORECASE)


def is_store_url(text: str) -> bool:
    return bool(_STORE_URL_PATTERN.match(strip_quotes(text)))


def is_file_location(text: str) -> bool:
    """Return whether `text` is a path or a store's URL, and not a link or a `host:port`."""
    if is_link(text) or not text.strip():
        return False
    is_path = _PATH_PATTERN.match(strip_quotes(text)) or os.path.exists(expand_path(text))
    return bool(is_path or is_store_url(text) or is_series_path(expand_path(text)))


def normalize_location(location: str | os.PathLike[str]) -> str:
    """Return the absolute path or the store's URL that `location` names."""
    text = expand_path(location)
    if match := _STORE_URL_PATTERN.match(text):
        return match[0].lower() + text[match.end() :]
    if text.lower().startswith("file:"):
        text = _to_local_path(text)
    return os.path.abspath(text)


def add_s3_options(location: str, *, profile: str = "", region: str, endpoint: str) -> str:
    """Append the options that are set to an `s3://` URL, unless it has a query."""
    options = {"profile": profile, "region": region, "endpoint": endpoint}
    query = urlencode({name: value for name, value in options.items() if value})
    return (
        f"{location}?{query}" if location.startswith("s3://") and "?" not in location else location
    )


def get_public_location(location: str) -> str:
    """Return a path unchanged, and a URL without its user information and query."""
    if "://" not in location:
        return location
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def get_location_name(location: str) -> str:
    """Return the last component of a path or a URL."""
    name = os.path.basename(get_public_location(location)) or location
    return shorten_pattern(name) if is_series_path(location) else name


def _to_local_path(file_url: str) -> str:
    url = urlsplit(file_url)
    host = url.netloc.lower()
    if host in ("", "localhost"):
        return url2pathname(url.path)
    if os.name == "nt":
        return url2pathname(f"//{url.netloc}{url.path}")
    if host != platform.node().lower():
        raise InvalidRequestError(
            f"The file URL names the host {url.hostname!r}: mount its share, and pass that path."
        )
    return url2pathname(url.path)
