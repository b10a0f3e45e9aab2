"""The served roots, and the check that no path outside them is read."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from napari_biotensor.errors import ReadError
from napari_biotensor.protocol import source_urls
from napari_biotensor.protocol.locations import get_public_location
from napari_biotensor.protocol.series.pattern import is_series_path
from napari_biotensor.system.directories import get_data_directory
from napari_biotensor.system.pasted_text import expand_path


@dataclass(frozen=True)
class ServedRoot:
    """A served file, file series, directory or remote store."""

    # A path with symlinks resolved, or a remote URL.
    location: str
    # The URL that the catalog shows.
    url: str

    @classmethod
    def from_location(cls, location: str) -> "ServedRoot":
        if "://" in location:
            return cls(location, get_public_location(location))
        path = os.path.realpath(expand_path(location))
        return cls(path, make_location_url(path))

    @property
    def is_remote(self) -> bool:
        return "://" in self.location

    @cached_property
    def is_series(self) -> bool:
        return is_series_path(self.location)

    @property
    def is_runtime_added(self) -> bool:
        return self.url.startswith(source_urls.ADDED_ROOT_PREFIX)

    @cached_property
    def private_directories(self) -> tuple[str, ...]:
        """The user's data directory, unless the root is inside it.

        Serving a home directory must not expose the user's uploads and offline copies.
        """
        data_directory = os.path.realpath(get_data_directory())
        is_inside_data = not self.is_remote and find_relative_path(self.location, data_directory)
        return () if is_inside_data else self.list_spellings(data_directory)

    def list_spellings(self, directory: str) -> tuple[str, ...]:
        """Return `directory`, and the path by which a walk of this root would reach it.

        The root may be another spelling of its ancestor, such as a network share or a bind mount.
        """
        relative_path = None if self.is_remote else find_relative_path(directory, self.location)
        if relative_path is None:
            return (directory,)
        return directory, os.path.normpath(os.path.join(self.location, relative_path))

    @cached_property
    def _prefixes(self) -> tuple[str, tuple[str, ...]]:
        private_prefixes = (fold_path(os.path.join(path, "")) for path in self.private_directories)
        return os.path.join(self.location, ""), tuple(private_prefixes)

    def contains_path(self, path: str) -> bool:
        """Return whether `path` is inside the root and outside `private_directories`."""
        location_prefix, private_prefixes = self._prefixes
        path += os.sep
        return path.startswith(location_prefix) and not fold_path(path).startswith(private_prefixes)

    def get_source_url(self, path: str) -> str:
        """Return the catalog URL of the source at `path`."""
        if path == self.location:
            return self.url
        if not self.contains_path(path):  # A sibling file that describes the served file.
            return f"{self.url.rpartition('/')[0]}/{format_path(os.path.basename(path))}"
        relative_path = path[len(self.location) :].lstrip(os.sep)
        return f"{self.url.removesuffix('/')}/{format_path(relative_path)}"


def make_location_url(location: str) -> str:
    """Return the URL of a resolved path or a remote store, whichever root serves it."""
    if "://" in location:
        return get_public_location(location)
    return source_urls.make_file_url(format_path(location))


def is_inside(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or one of its descendants."""
    return path == directory or path.startswith(directory.removesuffix(os.sep) + os.sep)


def fold_path(path: str) -> str:
    """Return one form for the spellings that macOS and Windows take for the same path."""
    return unicodedata.normalize("NFD", path).casefold()


def find_relative_path(path: str, directory: str) -> str | None:
    """Return `path` relative to `directory`, however either is spelled; None if it is outside."""
    for ancestor in (Path(path), *Path(path).parents):
        with suppress(OSError):
            # Some network file systems give every file the inode 0.
            if str(ancestor) == directory or (
                ancestor.stat().st_ino and ancestor.samefile(directory)
            ):
                return os.path.relpath(path, ancestor)
    return None


def get_descendant_bounds(directory: str) -> tuple[bytes, bytes]:
    """Return the keys between which the encoded paths of the descendants of `directory` sort."""
    key = os.fsencode(directory.removesuffix(os.sep))
    return key + os.fsencode(os.sep), key + bytes([ord(os.sep) + 1])


def format_path(path: str) -> str:
    """Return `path` with forward slashes, and with undecodable bytes escaped."""
    return os.fsencode(path.replace(os.sep, "/")).decode(errors="backslashreplace")


def check_paths_allowed(paths: Iterable[str], roots: Sequence[ServedRoot]) -> None:
    """Raise `ReadError` if a path, with symlinks resolved, is outside all `roots`."""

    # Resolving a path takes a system call per component, and many chunks share their directories.
    @cache
    def resolve_path(path: str) -> str:
        directory, _, name = path.rpartition(os.sep)
        if not directory or name in ("", ".", "..") or os.path.islink(path) or os.name == "nt":
            return os.path.realpath(path)
        return resolve_path(directory).removesuffix(os.sep) + os.sep + name

    for path in paths:
        real_path = resolve_path(path)
        for root in roots:
            if root.contains_path(real_path) or _is_sibling_of_file_root(real_path, root):
                break
        else:
            name = format_path(os.path.basename(path))
            raise ReadError(f"{name} leads outside the served folders: serve its target too.")


def _is_sibling_of_file_root(real_path: str, root: ServedRoot) -> bool:
    """Return whether `root` is a file, and `real_path` is its directory or an entry of it.

    The files of a series, and the other files of a file's dataset, are in the same directory.
    """
    root_directory = os.path.dirname(root.location)
    is_sibling = root_directory in (real_path, os.path.dirname(real_path))
    return is_sibling and (root.is_series or os.path.isfile(root.location))
