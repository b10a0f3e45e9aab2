"""Plates beside napari-ome-zarr, large file series, and the delay of a running acquisition."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import tifffile
import zarr
from napari._qt.utils import QImg2array

import napari_biotensor as bt
from benchmarks import data, window
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.layers.settings import PLUGIN_NAME
from napari_biotensor.local_server import get_local_server
from napari_biotensor.opening import resolve_tensor_link
from napari_biotensor.system.directories import get_cache_directory
from napari_biotensor.system.server_registry import remember_child_server
from tests.support.acquisition import AcquisitionWriter
from tests.support.proxy import run_proxy

PEER = "napari-ome-zarr"
FRAME_SIDE = 1024
FRAME_COUNT = 8


def has_picture(viewer):
    """Return whether a twentieth of the canvas is lit, which takes several tiles of a plate."""
    frame = QImg2array(viewer.window._qt_viewer.canvas.native.grabFramebuffer())
    return (frame[::4, ::4, :3].max(axis=-1) > 20).mean() > 0.05


def time_opening(viewer, path, plugin):
    """Return the milliseconds to the first picture and to the final view."""
    viewer.layers.clear()
    window.run_event_loop(3)
    start_time = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        viewer.open(path, plugin=plugin)
    while not has_picture(viewer):
        window.run_event_loop(0.1)
    first_ms = 1000 * (time.perf_counter() - start_time)
    window.render_view(viewer)
    return first_ms, 1000 * (time.perf_counter() - start_time)


def restart_server(*, clear_cache):
    get_local_server().stop()
    if clear_cache:
        shutil.rmtree(get_cache_directory(), ignore_errors=True)
    get_local_server().get_client()


def benchmark_plate(viewer, path):
    times = {"First opening": [], "Second opening": [], "After a restart": [], PEER: []}
    for _ in range(3):
        times[PEER].append(time_opening(viewer, path, PEER))
        viewer.layers.clear()
        restart_server(clear_cache=True)
        times["First opening"].append(time_opening(viewer, path, PLUGIN_NAME))
        times["Second opening"].append(time_opening(viewer, path, PLUGIN_NAME))
        viewer.layers.clear()
        restart_server(clear_cache=False)
        times["After a restart"].append(time_opening(viewer, path, PLUGIN_NAME))
    print_header("384 wells × 9 fields × 3 channels (ms)", "First picture", "Final view")
    for name, samples in times.items():
        print_row(name, *np.median(samples, axis=0).tolist())


def benchmark_well_steps(viewer, name):
    window.run_event_loop(0.5)
    view, camera = get_viewer_controller(viewer).members.view, viewer.scene.camera

    def move_camera(row, is_step, round_index):
        view.show_well(well := (row + round_index, 3))
        window.render_view(viewer)
        window.run_event_loop(0.3)
        start_time = time.perf_counter()
        if is_step:
            view.move_between_wells(well, (well[0], 4))
        else:
            camera.center = np.add(camera.center, (0, 0, viewer.canvas.size[1] / camera.zoom))
        window.render_view(viewer)
        return 1000 * (time.perf_counter() - start_time)

    variants = {"step": partial(move_camera, 0, True), "pan": partial(move_camera, 8, False)}
    print_row(name, *run_interleaved(variants, 5).values())


def benchmark_series(file_count):
    pattern = data.ensure_series(file_count)
    memory_mb = []

    def open_series(_):
        restart_server(clear_cache=True)
        bt.open(data.ensure_series(20))
        process = psutil.Process(get_local_server().server.pid)
        baseline_bytes = process.memory_info().rss
        elapsed_ms, _ = measure_call(lambda: np.asarray(bt.open(pattern)[0, 0, 0]))
        memory_mb.append((process.memory_info().rss - baseline_bytes) / 1e6)
        return elapsed_ms

    def read_listing(_):
        return measure_call(
            lambda: tifffile.imread(pattern.with_name(os.listdir(pattern.parent)[0]))
        )[0]

    def open_sequence(_):
        files, axes = str(pattern.with_name("*.tif")), r"t(?P<T>\d+)_z(?P<Z>\d+)_c(?P<C>\d+)"
        return measure_call(lambda: tifffile.TiffSequence(files, pattern=axes).aszarr())[0]

    times = run_interleaved({"ours": open_series, "floor": read_listing, "peer": open_sequence}, 3)
    print_row(f"{file_count:,} files", *times.values(), median(memory_mb))


def create_acquisition(directory, mode, frame_count):
    """Return the path of an acquisition whose frames are hard links to its first."""
    writer = AcquisitionWriter(directory, mode, FRAME_SIDE)
    writer.write_frame(0)
    for first in Path(directory).glob("t0_*" if mode == "series" else "live.zarr/*/0.*"):
        for index in range(1, frame_count):
            os.link(first, first.with_name(first.name.replace("0", str(index), 1)))
    for level in () if mode == "series" else (0, 1):
        array = zarr.open_array(writer.path / str(level), mode="r+")
        array.resize((frame_count, *array.shape[1:]))
    return writer.path


def measure_delays(viewer, mode, frame_count, *network):
    """Return the median and the longest time from the end of a frame's writing to its drawing."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        link = resolve_tensor_link(create_acquisition(directory, mode, frame_count))
        url = link.server_url
        if network:
            proxy, server = (
                stack.enter_context(run_proxy(link.port, *network)),
                get_local_server().server,
            )
            remember_child_server("127.0.0.1", proxy.port, server.token, server.pid)
            url = proxy.url
        layers = viewer.open(f"{url}/{link.array_id}", plugin=PLUGIN_NAME)
        get_viewer_controller(viewer).follower.set_following(True)
        window.render_view(viewer)
        window.run_event_loop(2)
        arguments = map(str, [directory, mode, frame_count, FRAME_COUNT, 0.1, 1.3, FRAME_SIDE])
        command = [sys.executable, "-m", "tests.support.acquisition", *arguments]
        draw_times = []
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            for index in range(frame_count, frame_count + FRAME_COUNT):
                window.wait_until(lambda index=index: viewer.dims.current_step[0] >= index)
                window.render_view(viewer)
                draw_times.append(time.time())
            delays_ms = 1000 * np.subtract(draw_times, list(map(float, writer.stdout)))
        assert list(viewer.layers) == layers
        viewer.layers.clear()
    return f"{np.median(delays_ms):,.0f} ({delays_ms.max():,.0f})"


def main():
    viewer = window.open_viewer()
    viewer.open(data.ensure_zarr_slide(4096), plugin=PLUGIN_NAME)
    benchmark_plate(viewer, path := data.ensure_plate())
    print()
    print_header("To the final view (ms)", "The next well", "A pan by the canvas's width")
    benchmark_well_steps(viewer, "Loopback")
    link, server = resolve_tensor_link(path), get_local_server().server
    with run_proxy(link.port, 50, 0.02) as proxy:
        remember_child_server("127.0.0.1", proxy.port, server.token, server.pid)
        viewer.layers.clear()
        viewer.open(f"{proxy.url}/{link.array_id}", plugin=PLUGIN_NAME)
        benchmark_well_steps(viewer, "50 Mbit/s, 20 ms")
        viewer.layers.clear()
    print()
    print_header(
        "To the first plane (ms)",
        "ours",
        "Listing and one file",
        "tifffile's TiffSequence",
        "Server memory (MB)",
    )
    for file_count in (1000, 100_000):
        benchmark_series(file_count)
    print()
    restart_server(clear_cache=False)
    print_header("From written to drawn (ms): median (longest)", "Frame 10", "Frame 10,000")
    for name, mode, network in (
        ("OME-Zarr", "append", ()),
        ("Series", "series", ()),
        ("OME-Zarr, 50 Mbit/s, 20 ms", "append", (50, 0.02)),
    ):
        print_row(name, *(measure_delays(viewer, mode, count, *network) for count in (10, 10_000)))
    viewer.close()
