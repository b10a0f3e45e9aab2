"""Where a server keeps its state, by default.

Personal and shared work are separate, so that a shared server never exposes personal work. Each
set of shared locations has its own token and certificate, and all of them use one work directory.
"""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.storage.scratch_scope import ScratchScope
from napari_biotensor.system.directories import get_data_directory

# With more locations, a server sees the scratch uploads of the entire set and of each one.
_MAX_ENUMERATED_LOCATIONS = 14


def get_personal_directory() -> Path:
    return (get_data_directory() / "personal").resolve()


def get_shared_directory(locations: Sequence[str]) -> Path:
    """Return the directory for the token and the certificate of this set of `locations`."""
    return get_shared_work_directory().parent / _hash_urls(_list_urls(locations))


def get_shared_work_directory() -> Path:
    return (get_data_directory() / "shared").resolve() / "work"


def get_work_directory(state_directory: Path) -> Path:
    """Return the directory for the uploads and annotations of a server with `state_directory`."""
    shared_work_directory = get_shared_work_directory()
    is_shared = state_directory.parent == shared_work_directory.parent
    return shared_work_directory if is_shared else state_directory


def create_scratch_scope(state_directory: Path, locations: Sequence[str]) -> ScratchScope:
    if get_work_directory(state_directory) != get_shared_work_directory():
        return ScratchScope("", ())
    urls = _list_urls(locations)
    max_size = len(urls) if len(urls) <= _MAX_ENUMERATED_LOCATIONS else 1
    subsets = (subset for size in range(1, max_size + 1) for subset in combinations(urls, size))
    return ScratchScope(state_directory.name, set(map(_hash_urls, subsets)))


def _list_urls(locations: Sequence[str]) -> list[str]:
    return sorted({ServedRoot.from_location(location).url for location in locations})


def _hash_urls(urls: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(urls)).encode()).hexdigest()[:16]
