"""Opening and saving files through napari, beside the usual plugin, and scrolling the gallery."""

import shutil
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import tifffile
from napari.layers import Image
from qtpy.QtCore import Qt, QTimer

import napari_biotensor as bt
from benchmarks import data, window
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.layers.settings import PLUGIN_NAME
from napari_biotensor.local_server import get_local_server
from napari_biotensor.system.server_registry import remember_child_server
from tests.support.proxy import run_proxy


def benchmark_opening(viewer, name, path, peer):
    def open_path(plugin, is_cold, _):
        viewer.layers.clear()
        get_local_server().stop()
        if plugin == PLUGIN_NAME and not is_cold:
            get_local_server().get_client()
        window.run_event_loop(1 if plugin == PLUGIN_NAME else 0.1)
        return measure_call(lambda: (viewer.open(path, plugin=plugin), window.render_view(viewer)))[
            0
        ]

    variants = [(PLUGIN_NAME, True), (PLUGIN_NAME, False), (peer, False)]
    times = run_interleaved({key: partial(open_path, *key) for key in variants}, 3)
    print_row(name, *times.values(), peer)


def benchmark_saving():
    layer = Image(data.make_pixels((8, 4096, 4096)))

    def save_layer(name, plugin, _):
        directory = tempfile.mkdtemp()
        elapsed_ms, _ = measure_call(layer.save, f"{directory}/{name}", plugin)
        shutil.rmtree(directory)
        return elapsed_ms

    variants = [("a.ome.zarr", PLUGIN_NAME), ("a.ome.tif", PLUGIN_NAME), ("a.tif", "napari")]
    times = run_interleaved({key: partial(save_layer, *key) for key in variants}, 3)
    print_header("Saving (ms)", "OME-Zarr", "OME-TIFF", "napari's TIFF, without a pyramid")
    print_row("268 MB", *times.values())


def benchmark_gallery(viewer, name, url):
    dock = get_viewer_controller(viewer).show_browser()
    gallery, poller = dock.catalog.gallery, dock.catalog.status_poller
    dock.gallery_button.setChecked(False)
    dock.open_address(url)
    window.wait_until(lambda: dock.connection.client and dock.connection.client.url == url)
    window.run_event_loop(1.5)

    def has_thumbnails():
        rows = list(map(gallery.row_model.get_row, gallery.get_visible_indexes()))
        return rows and all(poller.get_thumbnail(row.id) for row in rows)

    dock.gallery_button.setChecked(True)
    listing_ms, _ = measure_call(window.wait_until, gallery.get_visible_indexes)
    thumbnails_ms, _ = measure_call(window.wait_until, has_thumbnails)
    tick_times = []
    timer = QTimer(timerType=Qt.TimerType.PreciseTimer, interval=1)
    timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
    timer.start()
    scroll_bar = gallery.verticalScrollBar()
    for step in range(101):
        scroll_bar.setValue(scroll_bar.maximum() * step // 100)
        window.run_event_loop(0.3 if step % 10 == 0 else 0.02)
    timer.stop()
    assert len(gallery.row_model.rows) == 10_000
    stall_ms = 1000 * max(later - earlier for earlier, later in pairwise(tick_times))
    print_row(name, listing_ms, thumbnails_ms, stall_ms)


def main():
    viewer = window.open_viewer()
    print_header(
        "To the final view (ms)", "ours, with the server's start", "ours", "peer", "The peer"
    )
    with tempfile.TemporaryDirectory() as directory:
        tifffile.imwrite(small_path := Path(directory, "a.tif"), data.make_pixels((1024, 1024)))
        benchmark_opening(viewer, "TIFF, 2 MB", small_path, "napari")
    benchmark_opening(viewer, "TIFF pyramid, 16384²", data.ensure_tiff_slide(16384), "napari")
    benchmark_opening(viewer, "OME-Zarr, 16384²", data.ensure_zarr_slide(16384), "napari-ome-zarr")
    viewer.layers.clear()
    get_local_server().stop()
    print()
    benchmark_saving()
    print()
    print_header("Gallery of 10,000 (ms)", "Listing", "A page of thumbnails", "Longest stall")
    with bt.serve(data.ensure_small_tiffs()) as server:
        bt.connect(server.url).tensors()
        benchmark_gallery(viewer, "Loopback", server.url)
        with run_proxy(server.link.port, 10, 0.04) as proxy:
            remember_child_server("127.0.0.1", proxy.port, server.token, server.pid)
            benchmark_gallery(viewer, "10 Mbit/s, 40 ms", f"grpc://127.0.0.1:{proxy.port}")
            viewer.close()
