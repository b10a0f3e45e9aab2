"""The time from a move to its picture in the framebuffer, against napari-ome-zarr over HTTP."""

import os
import time
from collections import defaultdict
from contextlib import ExitStack, redirect_stdout
from statistics import median

import numpy as np
import psutil
from napari.settings import get_settings
from napari.utils import resize_dask_cache
from qtpy.QtCore import QEventLoop, QPoint, QTimer

import napari_biotensor as bt
from benchmarks import data, window
from benchmarks.framebuffer import SAMPLE_STEP, open_virtual_screen
from benchmarks.network import WIFI
from benchmarks.peers import serve_http
from benchmarks.timing import format_cell, print_header, print_row
from napari_biotensor.client.context import get_default_context
from tests.support import servers
from tests.support.proxy import run_proxy

ROUND_COUNT = 3
CLIENT = "ours"
PEER_MODES = ("synchronous", "asynchronous")
# Screen pixels per image pixel.
ZOOM = 0.7
DRAG_SECONDS = 1.0
# The user looks at each view for this long.
REST_SECONDS = 1.0
# A frame is a picture of the view if its block means correlate this well with the final frame's.
MIN_CORRELATION = 0.8
BLOCK_SIDE = 64
CENTER_SIDE = 256


def get_canvas_box(viewer):
    """Return the canvas's box on the screen, without the edges where overlays are drawn."""
    canvas = viewer.window._qt_viewer.canvas.native
    corner = canvas.mapToGlobal(QPoint(0, 0))
    top, left = corner.y() + 8, corner.x() + 8
    return np.s_[top : top + canvas.height() - 16, left : left + canvas.width() - 16]


def compute_block_means(frame):
    side = BLOCK_SIDE // SAMPLE_STEP
    rows, columns = frame.shape[0] // side, frame.shape[1] // side
    blocks = frame[: rows * side, : columns * side].reshape(rows, side, columns, side, 3)
    means = blocks.mean((1, 3))
    return (means - means.mean((0, 1))).ravel()


def find_milestones(frames, start_time):
    """Return the milliseconds to the first picture, to a sharp centre, and to the final frame."""
    final = frames[-1][1]
    final_means, radius = compute_block_means(final), CENTER_SIDE // SAMPLE_STEP // 2
    center = tuple(slice(size // 2 - radius, size // 2 + radius) for size in final.shape[:2])

    def is_picture(frame):
        means = compute_block_means(frame)
        norms = np.linalg.norm(means) * np.linalg.norm(final_means)
        return means @ final_means > MIN_CORRELATION * norms

    assert not np.array_equal(frames[0][1], final)
    conditions = (
        is_picture,
        lambda frame: np.array_equal(frame[center], final[center]),
        lambda frame: np.array_equal(frame, final),
    )
    times = [next(t for t, frame in frames[1:] if condition(frame)) for condition in conditions]
    return [max(0.0, t - start_time) * 1000 for t in times]


def record_move(viewer, recorder, move, duration, *, waits_for_layers=True):
    """Call `move(fraction)` until `duration` has passed, and record until the view has rested.

    Return the frames, the time at which the move was due to end, and the longest stall in ms.
    """
    recorder.start(get_canvas_box(viewer))
    start_time = time.monotonic()
    tick_times, busy_time, fraction = [start_time], start_time, -1.0
    event_loop, timer = QEventLoop(), QTimer(interval=2)

    def handle_tick():
        nonlocal busy_time, fraction
        now = time.monotonic()
        is_loading = waits_for_layers and not all(layer.loaded for layer in viewer.layers)
        if fraction < 1 or is_loading or now - tick_times[-1] > 0.2:
            busy_time = now
        tick_times.append(now)
        if fraction < 1:
            fraction = min(1.0, (now - start_time) / duration) if duration else 1.0
            move(fraction)
        elif now > busy_time + REST_SECONDS:
            event_loop.quit()

    timer.timeout.connect(handle_tick)
    timer.start()
    event_loop.exec()
    timer.stop()
    return recorder.stop(), start_time + duration, np.diff(tick_times).max() * 1000


def list_moves(viewer, open_image):
    """Return, by title, each move and its duration."""
    camera, dims = viewer.scene.camera, viewer.dims

    def set_camera(zoom, position):
        layer = viewer.layers[0]
        camera.zoom = zoom / layer.scale[-1]
        camera.center = layer.extent.world[1, -2:] * position

    def set_plane(step):
        dims.set_current_step(dims.ndim - 3, round(step))

    return {
        "link": (lambda _: open_image(), 0),
        "zoom in": (lambda _: set_camera(ZOOM, 0.25), 0),
        "pan": (lambda _: set_camera(ZOOM, 0.75), 0),
        "plane jump": (lambda _: set_plane(0), 0),
        "slider drag": (lambda fraction: set_plane(1 + 20 * fraction), DRAG_SECONDS),
        "zoom out": (lambda _: set_camera(ZOOM / 2.5, 0.5), 0),
    }


def run_session(recorder, path, port, mode, link_suffix):
    """Open `path` with empty caches in a new window, and return the measurements of each move."""
    get_settings().experimental.async_ = mode == "asynchronous"
    get_default_context().chunk_cache.clear()
    resize_dask_cache().cache.clear()
    viewer = window.open_viewer()
    with run_proxy(port, *WIFI) as proxy:
        os.environ["BIOPB_TENSOR_URL"] = proxy.url

        def open_image():
            if mode == CLIENT:
                viewer.open(f"{proxy.url}/{link_suffix}", plugin="napari-biotensor")
            else:
                with redirect_stdout(None):
                    url = f"http://127.0.0.1:{proxy.port}/{path.name}"
                    viewer.open(url, plugin="napari-ome-zarr", visible=True)

        results = {}
        for title, (move, duration) in list_moves(viewer, open_image).items():
            if viewer.dims.ndim > 2 or title not in ("plane jump", "slider drag"):
                frames, start_time, stall_ms = record_move(viewer, recorder, move, duration)
                results[title] = [*find_milestones(frames, start_time), stall_ms]
        viewer.close()
    return results


def benchmark_image(recorder, title, path, modes):
    samples = defaultdict(list)
    with ExitStack() as stack:
        server = stack.enter_context(bt.serve(path))
        http_port = stack.enter_context(serve_http(path.parent))
        os.environ["BIOPB_TENSOR_TOKEN"] = server.token
        link_suffix = f"{bt.connect(server.url).tensors()[0].array_id}?open=with-labels"
        if "label" not in title:
            link_suffix = link_suffix.partition("?")[0]
        for _ in range(ROUND_COUNT):
            for mode in modes:
                port = server.link.port if mode == CLIENT else http_port
                for move, values in run_session(recorder, path, port, mode, link_suffix).items():
                    samples[move, mode].append(values)
    for move in dict.fromkeys(move for move, _ in samples):
        own_ms, *peer_ms = (list(map(median, zip(*samples[move, m], strict=True))) for m in modes)
        cells = list(map(format_cell, own_ms))
        for index, peer in enumerate(np.min(peer_ms, 0) if peer_ms else ()):
            ratio = f" (**{peer / max(own_ms[index], 1):.1f}x**)" if index < 3 else ""
            cells[index] += f"; {format_cell(peer)}{ratio}"
        print_row(f"{title}: {move}", *cells)


def benchmark_frozen_server(recorder, path):
    """Print the longest stall of all moves, after the server has been suspended."""
    get_settings().experimental.async_ = False
    get_default_context().chunk_cache.clear()
    viewer = window.open_viewer()
    with servers.ServerProcess(path) as server:
        client = bt.connect(server.url)
        bt.add_layers(viewer, client, servers.wait_until(client.tensors)[0].array_id)
        window.render_view(viewer)
        psutil.Process(server.process.pid).suspend()
        _, *moves = list_moves(viewer, None).values()
        stalls_ms = [
            record_move(viewer, recorder, *move, waits_for_layers=False)[2] for move in moves
        ]
        viewer.close()
    print_row("One channel: every move, with the server frozen", None, None, None, max(stalls_ms))


def main():
    all_modes = (CLIENT, *PEER_MODES)
    images = {
        "One channel": (data.ensure_zarr_stack(1), all_modes),
        "Three channels": (data.ensure_zarr_stack(3), all_modes),
        "With a label set": (data.ensure_zarr_stack(1, has_labels=True), all_modes),
    }
    if data.TISSUE_PATH.exists():
        images["JPEG slide"] = data.ensure_tissue_slide(8192, 256), (CLIENT,)
    columns = "First picture", "Centre sharp", "All sharp", "Longest stall"
    print_header("Ours; the peer (ms)", *columns)
    with open_virtual_screen() as recorder:
        for title, (path, modes) in images.items():
            benchmark_image(recorder, title, path, modes)
        benchmark_frozen_server(recorder, data.ensure_zarr_stack(1))
