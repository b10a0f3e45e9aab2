"""Source URLs, which are for display only, and determine a source's position in the catalog."""

import os
import re

ADDED_ROOT_PREFIX = "dnd://"
SCRATCH_URL = "scratch://scratch"
_FILE_PREFIX = "file:///"


def make_file_url(path: str) -> str:
    return _FILE_PREFIX + path.lstrip("/")


def parse_file_url(url: str) -> str | None:
    """Return the path on this machine from which `make_file_url` made `url`; None for others."""
    if not url.startswith(_FILE_PREFIX):
        return None
    path = url.removeprefix(_FILE_PREFIX)
    if not os.path.splitdrive(path)[0]:  # On Windows, it is on a share.
        path = f"//{path}" if os.name == "nt" else f"/{path}"
    return os.path.normpath(path)


def split_segments(url: str) -> list[str]:
    """Split `url` into parent directories and a name. `scheme://host` is one segment."""
    path = url.removeprefix(_FILE_PREFIX).removeprefix(ADDED_ROOT_PREFIX)
    return re.findall(r"^[^/]+://[^/]*|[^/]+", path) or [url]


def get_source_name(url: str) -> str:
    """Return the display name of the source at `url`."""
    return "scratch" if url == SCRATCH_URL else split_segments(url)[-1]
