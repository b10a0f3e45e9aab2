"""The stored list of recently browsed locations, and that of recently opened images."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_biotensor.local_server import get_local_server
from napari_biotensor.protocol.links import Link, parse_link
from napari_biotensor.system.directories import get_data_directory
from napari_biotensor.system.json_files import read_json_record, write_json_record

THIS_COMPUTER = "This computer"
_FORMAT_VERSION = 1
_MAX_LOCATIONS = 12


def list_locations() -> list[str]:
    """Return the environment's URL, the recent locations (newest first), and `THIS_COMPUTER`."""
    locations = [get_environment_url(), *_read_locations(), THIS_COMPUTER]
    return list(dict.fromkeys(filter(None, locations)))


def get_environment_url() -> str:
    """Return the value of BIOPB_TENSOR_URL, or "" if it is not set."""
    return os.environ.get("BIOPB_TENSOR_URL", "").strip()


def add_recent_location(location: str) -> None:
    _write_locations([location, *(other for other in _read_locations() if other != location)])


def remove_recent_location(location: str) -> None:
    _write_locations([other for other in _read_locations() if other != location])


def get_last_location() -> str:
    return next(iter(_read_locations()), "")


def list_recent_images() -> dict[str, str]:
    """Return the titles of the recent images by link, newest first."""
    try:
        return read_json_record(
            _get_images_path(),
            _FORMAT_VERSION,
            lambda fields: {str(link): str(title) for link, title in fields["images"]},
        )
    except (OSError, ValueError):
        return {}


def add_recent_image(link: Link, title: str) -> None:
    """Record an image. The bundled server's port changes, so its port is not compared."""
    is_bundled = get_local_server().owns_link(link)

    def is_same_image(other: Link) -> bool:
        return link == (replace(other, port=link.port) if is_bundled else other)

    images = list_recent_images().items()
    others = {text: name for text, name in images if not is_same_image(parse_link(text))}
    _write_images({str(link): title} | others)


def remove_recent_images(server_url: str) -> None:
    images = list_recent_images().items()
    _write_images({text: name for text, name in images if not text.startswith(f"{server_url}/")})


def _get_images_path() -> Path:
    return get_data_directory() / "recent-images.json"


def _write_images(title_by_link: dict[str, str]) -> None:
    images = list(title_by_link.items())[:_MAX_LOCATIONS]
    with suppress(OSError):
        write_json_record(_get_images_path(), _FORMAT_VERSION, {"images": images})


def _get_file_path() -> Path:
    return get_data_directory() / "recent.json"


def _read_locations() -> list[str]:
    try:
        return read_json_record(
            _get_file_path(), _FORMAT_VERSION, lambda fields: list(map(str, fields["places"]))
        )
    except (OSError, ValueError):
        return []


def _write_locations(locations: list[str]) -> None:
    with suppress(OSError):  # A full disk must not prevent browsing.
        write_json_record(_get_file_path(), _FORMAT_VERSION, {"places": locations[:_MAX_LOCATIONS]})
