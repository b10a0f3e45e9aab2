"""The napari reader. napari imports this module to test a path, so it is light."""

import os
from typing import TYPE_CHECKING, Any

from napari_biotensor.protocol.links import is_link
from napari_biotensor.protocol.locations import get_location_name, is_store_url

if TYPE_CHECKING:
    from napari.types import LayerData, PathOrPaths, ReaderFunction

# napari treats an empty list as a failure.
_NO_LAYERS: list["LayerData"] = [(None,)]


def get_reader(path: "PathOrPaths") -> "ReaderFunction | None":
    """Return the reader function for links, one file, or a stack of files."""
    first, *others = paths = _to_list(path)
    is_file = not others and (os.path.exists(first) or _is_zarr_url(first))
    return read_locations if is_file or _is_stack(paths) or all(map(is_link, paths)) else None


def read_locations(path: "PathOrPaths") -> list["LayerData"]:
    """Return the layer data of each link, path or URL."""
    if all(map(_is_geojson, _to_list(path))):
        return _read_geojson_files(_to_list(path))
    if not all(map(is_link, _to_list(path))):
        _start_local_server()
    from napari_biotensor.layers.napari_compat import find_reader_caller
    from napari_biotensor.plugin.file_reading import read_file
    from napari_biotensor.plugin.link_reading import read_link

    caller, paths = find_reader_caller(), _to_list(path)
    if _is_stack(paths):
        from napari_biotensor.transfer.series_files import propose_series

        directory, _, pattern = propose_series(list(map(os.path.abspath, paths)))
        paths = [os.path.join(directory, pattern)]
    results = ((read_link if is_link(text) else read_file)(text, caller) for text in paths)
    return [data for result in results for data in result] or _NO_LAYERS


def _read_geojson_files(paths: list[str]) -> list[Any]:
    from napari_biotensor.layers.napari_compat import find_reader_caller
    from napari_biotensor.plugin.geojson import read_layers

    viewer = find_reader_caller().viewer
    return [layer for path in paths for layer in read_layers(path, viewer)]


def _is_geojson(path: str) -> bool:
    return path.lower().endswith((".geojson", ".geojson.gz"))


def _start_local_server() -> None:
    """Start the server in the background, since that takes as long as the remaining imports."""
    from napari_biotensor.local_server import get_local_server
    from napari_biotensor.system.thread_pool import run_in_background

    run_in_background(get_local_server().get_client)


def _is_stack(paths: list[str]) -> bool:
    """Return whether `paths` are several files of one directory."""
    directories = {os.path.dirname(os.path.abspath(path)) for path in paths}
    return len(set(paths)) > 1 and len(directories) == 1 and all(map(os.path.isfile, paths))


def _is_zarr_url(text: str) -> bool:
    if not is_store_url(text):
        return False
    suffix = os.path.splitext(get_location_name(text))[1]
    return ".zarr" in text.lower() or not suffix[1:].isalpha()


def _to_list(path: "PathOrPaths") -> list[str]:
    return list(map(str, path)) if isinstance(path, list | tuple) else [str(path)]
