"""Open a file's levels as lazy arrays with this client, with peer libraries, and by decoding."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace

import dask.array as da
import numpy as np
import tensorstore as ts
import tifffile
import zarr
from biopb.tensor import TensorFlightClient
from biopb_napari_widget._tensor_utils import build_pyramid_levels
from napari.utils import resize_dask_cache
from napari.utils._dask_utils import configure_dask
from napari_ome_zarr._reader import napari_get_reader

import napari_biotensor as bt
from napari_biotensor.client.chunks.disk_cache import open_disk_cache
from napari_biotensor.client.context import get_default_context
from napari_biotensor.core import grid
from napari_biotensor.formats import registry
from tests.support.proxy import run_proxy

# The names of the readers, which are also the column titles.
CLIENT = "ours"
FILES = "files"
HTTP = "HTTP"
OFFICIAL = "official"
DECODE = "decode"
READER_NAMES = (CLIENT, FILES, HTTP, OFFICIAL, DECODE)

_HTTP_SERVER_SCRIPT = """
import functools, sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
class SilentRequestHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    def log_message(self, *_): pass
ThreadingHTTPServer.request_queue_size = 128
handler = functools.partial(SilentRequestHandler, directory=sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@contextmanager
def serve_http(directory):
    """Serve `directory` from another process, and yield the port."""
    command = [sys.executable, "-c", _HTTP_SERVER_SCRIPT, directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class ReaderSuite:
    """The servers and clients that read the file at `path`, over loopback or `network`.

    `network` is the Mbit/s and the round-trip seconds of a link. `openers` maps the name of each
    applicable reader to a function that returns the levels, and `proxies` to its link.
    """

    def __init__(self, path, network=None, search=""):
        self._stack = stack = ExitStack()
        # Each client has a separate server, so that neither warms the other's caches.
        server = stack.enter_context(bt.serve(path))
        peer_server = stack.enter_context(bt.serve(path))

        self.proxies = {}
        self.token = server.token

        def add_network(reader_name, port):
            if not network:
                return port
            self.proxies[reader_name] = stack.enter_context(run_proxy(port, *network))
            return self.proxies[reader_name].port

        def make_url(reader_name, link):
            return replace(link, port=add_network(reader_name, link.port)).server_url

        self.client = bt.connect(make_url(CLIENT, server.link), server.token)
        self.array_id = array_id = self.client.tensors(search)[0].array_id
        bt.connect(peer_server.url).tensors()  # Wait for its first scan.
        official_client = TensorFlightClient(
            make_url(OFFICIAL, peer_server.link), token=peer_server.token
        )
        self._official_client = official_client
        stack.callback(official_client.close)
        self.openers = {CLIENT: lambda: self.client.pyramid(array_id)}
        if path.is_dir():
            http_port = add_network(HTTP, stack.enter_context(serve_http(path.parent)))
            url = f"http://127.0.0.1:{http_port}/{path.name}"
            self.openers[FILES] = lambda: _open_with_napari_ome_zarr(str(path))
            self.openers[HTTP] = lambda: _open_with_napari_ome_zarr(url)
        else:
            self.openers[FILES] = lambda: _open_with_tifffile(path)
        self.openers[OFFICIAL] = lambda: build_pyramid_levels(
            official_client, array_id, array_id, official_client.get_descriptor(array_id)
        )
        self.openers[DECODE] = lambda: _open_uncached_levels(path)
        if network:
            del self.openers[FILES], self.openers[DECODE]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def clear_caches(self, reader_name):
        """Clear the client-side caches that the reader uses."""
        time.sleep(0.05)  # Let prefetching finish, because it would slow the next measurement.
        if reader_name == CLIENT:
            get_default_context().chunk_cache.clear()
            open_disk_cache().clear()
        elif reader_name != DECODE:
            resize_dask_cache().cache.clear()
            self._official_client.cache_clear()


def read_slice(reader_name, array, key):
    """Read `array[key]` as napari does: only the peers' arrays use its dask cache."""
    if reader_name in (CLIENT, DECODE):
        return np.asarray(array[key])
    with configure_dask(array)():
        return np.asarray(array[key])


def _open_with_napari_ome_zarr(location):
    with redirect_stdout(None):  # The reader prints the store's attributes.
        return napari_get_reader(location)(location)[0][0]


def _open_with_tifffile(path):
    node = zarr.open(tifffile.imread(path, aszarr=True), mode="r")
    levels = [node[key] for key in sorted(node)] if isinstance(node, zarr.Group) else [node]
    return [da.from_zarr(level) for level in levels]


class _UncachedArray:
    """An array-like object that calls `read_box` for each indexing operation."""

    def __init__(self, shape, read_box):
        self.shape = shape
        self._read_box = read_box

    def __getitem__(self, key):
        key = [*key, *[slice(None)] * (len(self.shape) - len(key))]
        spans = [slice(item, item + 1) if isinstance(item, int) else item for item in key]
        box = tuple(
            slice(*span.indices(size)[:2]) for span, size in zip(spans, self.shape, strict=True)
        )
        result_shape = [
            size
            for size, item in zip(grid.get_box_shape(box), key, strict=True)
            if not isinstance(item, int)
        ]
        return self._read_box(box).reshape(result_shape)


def _open_uncached_levels(path):
    if not path.is_dir():
        dataset = registry.open_dataset(registry.detect_format(str(path)), str(path))
        return [_UncachedArray(level.shape, level.read_box) for level in dataset.tensors[0].levels]
    stores = [
        ts.open({"driver": "zarr", "kvstore": f"file://{level_path}"}).result()
        for level_path in sorted(path.glob("[0-9]"))
    ]
    return [
        _UncachedArray(store.shape, lambda box, store=store: store[box].read().result())
        for store in stores
    ]
