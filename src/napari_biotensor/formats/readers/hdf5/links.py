"""Resolve HDF5 links explicitly, so that every referenced file is checked before it is opened.

The HDF5 library would open any path that an external link or a virtual dataset references, and
would read a missing source of a virtual dataset as zeros.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Importing it registers blosc, LZ4, zstd and other filters.

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import PathCheck, StoredLevel

# The HDF5 library's limit on the number of links in one path.
_MAX_LINK_DEPTH = 16


def open_hdf5_file(path: str) -> Any:
    """Open `path` read-only and without a lock, which would block a program that writes to it."""
    return h5py.File(path, "r", locking=False)


def make_hdf5_level(dataset: Any, shape: Shape | None = None) -> StoredLevel:
    """Return a level for `dataset`, optionally cropped to `shape`. Each read reopens the file."""
    path = dataset.file.filename
    name = dataset.name
    shape = shape or dataset.shape

    def read_box(box: Box) -> Pixels:
        with open_hdf5_file(path) as file:
            pixels: Pixels = file[name][(*box, ...)]
        return pixels

    row_shape = (*[1] * (len(shape) - 1), *shape[-1:])
    return StoredLevel(shape, grid.clip_chunk_shape(dataset.chunks or row_shape, shape), read_box)


class Hdf5LinkResolver(ExitStack):
    """A context manager that resolves links, and closes the files that it opened on exit."""

    def __init__(self, check_paths: PathCheck) -> None:
        super().__init__()
        self._check_paths = check_paths
        self._open_files: dict[str, Any] = {}
        self._source_files: dict[Any, set[str]] = {}

    def open_file(self, path: str) -> Any:
        """Return the `h5py.File` for `path`, opening it on first use."""
        if path not in self._open_files:
            self._open_files[path] = self.enter_context(open_hdf5_file(path))
        return self._open_files[path]

    def resolve_node(self, group: Any, name: str, depth: int = 0) -> Any:
        """Return the group or dataset at `name` in `group`, resolving one component at a time."""
        if depth > _MAX_LINK_DEPTH:
            raise ReadError(f"The links to {name} are circular, or over {_MAX_LINK_DEPTH} deep.")
        node = group.file if name.startswith("/") else group
        for component in name.split("/"):
            if component in ("", "."):
                continue
            link = node.get(component, getlink=True) if isinstance(node, h5py.Group) else None
            if link is None:
                raise ReadError(f"{name} is missing from {os.path.basename(node.file.filename)}.")
            if isinstance(link, h5py.ExternalLink):
                file = self._open_external_file(node, link.filename)
                node = self.resolve_node(file, link.path, depth + 1)
            elif isinstance(link, h5py.SoftLink):
                node = self.resolve_node(node, link.path, depth + 1)
            else:
                node = node[component]
        return node

    def find_source_files(self, dataset: Any, depth: int = 0) -> set[str]:
        """Return the paths of all files that the values of `dataset` are read from."""
        if dataset.external:
            raise ReadError("The dataset uses external raw storage, which is not supported.")
        if depth > _MAX_LINK_DEPTH:
            raise ReadError(
                f"The virtual dataset's sources are circular, or over {_MAX_LINK_DEPTH} deep."
            )
        if dataset.id not in self._source_files:
            paths = {dataset.file.filename}
            for filename, name in _iter_virtual_sources(dataset):
                if filename == ".":
                    file = dataset.file
                else:
                    file = self._open_external_file(dataset, filename)
                source = self.resolve_node(file, name)
                paths |= {file.filename, *self.find_source_files(source, depth + 1)}
            self._source_files[dataset.id] = paths
        return self._source_files[dataset.id]

    def _open_external_file(self, node: Any, filename: str) -> Any:
        """Check and open the file that the HDF5 library would open for `filename`.

        That is an absolute path if it exists, and otherwise a path in the directory of `node`.
        """
        directory = os.path.dirname(node.file.filename)
        path = os.path.join(directory, filename)
        if os.path.isabs(filename) and not os.path.lexists(path):
            path = os.path.join(directory, posixpath.basename(filename))
        self._check_paths([path])
        if not os.path.isfile(path):
            raise ReadError(f"The linked file {os.path.basename(path)} is missing.")
        return self.open_file(path)


def _iter_virtual_sources(dataset: Any) -> Iterator[tuple[str, str]]:
    """Yield the file name and the dataset name of each source, if `dataset` is virtual."""
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_virtual_count() if dataset.is_virtual else 0):
        names = properties.get_virtual_filename(index), properties.get_virtual_dsetname(index)
        if any("%b" in name for name in names):
            raise ReadError("The virtual dataset uses a %b source pattern, which is not supported.")
        yield names[0].replace("%%", "%"), names[1].replace("%%", "%")


def decode_attribute(value: Any) -> str:
    """Return an attribute value as a string. Imaris stores strings as arrays of single bytes."""
    if getattr(value, "ndim", 0):
        if value.dtype.kind == "S":
            value = value.tobytes()
        else:
            value = "".join(map(decode_attribute, value.flat))
    return value.rstrip(b"\0").decode(errors="replace") if isinstance(value, bytes) else str(value)
