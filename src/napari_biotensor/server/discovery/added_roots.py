"""Persistence of the roots that were added at run time, for a restart after a crash."""

import logging
from collections.abc import Iterable
from pathlib import Path

from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.system.json_files import read_json_record, write_json_record

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


def load_added_roots(file: Path) -> list[ServedRoot]:
    """Return the roots in `file`, or an empty list if it is missing or unreadable."""
    try:
        return read_json_record(
            file, FORMAT_VERSION, lambda fields: [ServedRoot(*root) for root in fields["roots"]]
        )
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        logger.warning("Cannot restore the added roots from %s: %s", file, error)
        return []


def save_added_roots(file: Path, roots: Iterable[ServedRoot]) -> None:
    """Write those of `roots` that were added at run time to `file`. Log a failure."""
    added_roots = [(root.location, root.url) for root in roots if root.is_runtime_added]
    try:
        write_json_record(file, FORMAT_VERSION, {"roots": added_roots})
    except OSError as error:
        logger.warning("Cannot write %s, so a restart will lose the added roots: %s", file, error)
