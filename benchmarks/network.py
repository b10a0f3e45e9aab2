"""Array reads and transfers over links of limited bandwidth, with the bytes that they move."""

import itertools
import math
import os
import secrets
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median
from threading import Event

import numpy as np
import psutil
import tifffile

import napari_biotensor as bt
from benchmarks import data, window
from benchmarks.peers import CLIENT, HTTP, ReaderSuite, read_slice
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.client.context import get_default_context
from napari_biotensor.transfer.offline import compute_total_bytes, describe_originals
from tests.support import servers

# Mbit/s, and the round-trip time in seconds.
WIFI = (50, 0.04)
SLOW = (10, 0.15)
GIGABIT = (1000, 0.001)
VIEW_SIDE = 2048
ROUND_COUNT = 5


def list_files(side):
    """Return, by title, the paths of one image in each kind of file."""
    paths = {
        "Zarr, lz4": data.ensure_zarr_slide(side),
        "Zarr, zstd": data.ensure_zarr_slide(side, codec="zstd"),
        "TIFF, uncompressed": data.ensure_uncompressed_plane(side, ".tif"),
        "ND2, uncompressed": data.ensure_uncompressed_plane(side, ".nd2"),
    }
    if data.TISSUE_PATH.exists():
        paths["TIFF, JPEG"] = data.ensure_tissue_slide(side, 256)
    return paths


def choose_views(side, view_side=VIEW_SIDE):
    """Return a region for each round, at random pixel offsets."""
    corners = np.random.default_rng(0).integers(0, side - view_side, (ROUND_COUNT, 2)).tolist()
    return [np.s_[y : y + view_side, x : x + view_side] for y, x in corners]


def get_transfer_ms(nbytes, network):
    return nbytes * 8 / network[0] / 1000


def count_stored_bytes(path, view):
    """Return the size in the file of the JPEG tiles that `view` overlaps; None for other files."""
    if not path.name.startswith("tissue"):
        return None
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        sizes = np.reshape(page.databytecounts, page.chunked[:2])
        side = page.tilewidth
    return sizes[tuple(slice(s.start // side, math.ceil(s.stop / side)) for s in view)].sum()


def benchmark_cold_region(title, path, network):
    with ReaderSuite(path, network) as suite:
        arrays = {
            name: suite.openers[name]()[0] for name in (CLIENT, HTTP) if name in suite.openers
        }
        views = choose_views(arrays[CLIENT].shape[0])
        byte_counts = {name: [] for name in arrays}
        pixels_by_round = {}

        def make_variant(name):
            def run_round(round_index):
                suite.clear_caches(name)
                suite.proxies[name].take_byte_counts()
                elapsed_ms, pixels = measure_call(
                    read_slice, name, arrays[name], views[round_index]
                )
                byte_counts[name].append(suite.proxies[name].take_byte_counts()[0])
                assert np.array_equal(pixels_by_round.setdefault(round_index, pixels), pixels)
                return elapsed_ms

            return run_round

        times_ms = run_interleaved({name: make_variant(name) for name in arrays}, ROUND_COUNT)
    stored_sizes = [count_stored_bytes(path, view) for view in views]
    raw_ms = get_transfer_ms(pixels_by_round[0].nbytes, network)
    print_row(
        title,
        times_ms[CLIENT],
        median(byte_counts[CLIENT]) / 1e6,
        times_ms.get(HTTP),
        median(byte_counts[HTTP]) / 1e6 if HTTP in arrays else None,
        f"**{times_ms[HTTP] / times_ms[CLIENT]:.2f}x**" if HTTP in arrays else None,
        f"{raw_ms / times_ms[CLIENT]:.2f}x",
        f"{sum(byte_counts[CLIENT]) / sum(stored_sizes):.2f}x" if stored_sizes[0] else None,
    )


def benchmark_interfaces(title, path):
    """Print the time and bytes of each interface, and the bytes again with the disk cache warm."""
    with ReaderSuite(path, WIFI) as suite, tempfile.TemporaryDirectory() as directory:
        info = suite.client.describe(suite.array_id)
        os.environ.update(BIOPB_TENSOR_URL=suite.client.url, BIOPB_TENSOR_TOKEN=suite.token)
        view = choose_views(info.shape[0])[0]
        region_text = ",".join(
            f"{axis}={s.start}:{s.stop}" for axis, s in zip("yx", view, strict=True)
        )
        pixel_bytes = info.nbytes // info.shape[0] ** 2
        output_paths = (f"{directory}/{index}.zarr" for index in itertools.count())

        def read_in_python():
            return measure_call(lambda: np.asarray(bt.open(info.link)[view]))

        def run_get():
            arguments = "get", info.link, next(output_paths), "--region", region_text
            return measure_call(subprocess.check_output, servers.build_command(*arguments))

        def keep_offline():
            elapsed_ms, copy = measure_call(bt.keep_offline, info.link)
            copy.remove()
            return elapsed_ms, None

        def pan_in_viewer():
            viewer = window.open_viewer()
            (layer,) = viewer.open(info.link, plugin="napari-biotensor")
            window.run_event_loop(2)
            suite.proxies[CLIENT].take_byte_counts()
            elapsed_ms, _ = measure_call(window.show_region, viewer, layer, view)
            assert layer.data_level == 0
            viewer.close()
            return elapsed_ms, None

        total_bytes = compute_total_bytes(describe_originals(suite.client, suite.array_id))
        interfaces = {
            "Python": (read_in_python, VIEW_SIDE**2 * pixel_bytes),
            "reader": (pan_in_viewer, None),
            "`get`": (run_get, VIEW_SIDE**2 * pixel_bytes),
            "Keep offline": (keep_offline, total_bytes),
        }
        for name, (run_interface, nbytes) in interfaces.items():
            suite.clear_caches(CLIENT)
            results = []
            for _ in range(2):
                get_default_context().chunk_cache.clear()
                suite.proxies[CLIENT].take_byte_counts()
                results.append((run_interface()[0], sum(suite.proxies[CLIENT].take_byte_counts())))
            (cold_ms, cold_bytes), (warm_ms, warm_bytes) = results
            ratio = nbytes and f"{get_transfer_ms(nbytes, WIFI) / cold_ms:.2f}x"
            cells = cold_ms, cold_bytes / 1e6, ratio, warm_ms, f"{warm_bytes / cold_bytes:.2%}"
            print_row(f"{title}: {name}", *cells)


def benchmark_contention(title, path, view_side):
    """Print the time of a cold view alone, and while another image is copied offline."""
    with ReaderSuite(path.parent, WIFI, search=path.name) as suite:
        array = suite.openers[CLIENT]()[0]
        views = choose_views(array.shape[0], view_side)
        copied_id = suite.client.tensors(data.ensure_zarr_movie(100, 1024).name)[0].array_id
        copied_link = suite.client.describe(copied_id).link

        def measure_view(round_index):
            suite.clear_caches(CLIENT)
            return measure_call(read_slice, CLIENT, array, views[round_index])[0]

        def measure_view_during_copy(round_index):
            stop_event = Event()

            def stop_if_requested(*_):
                if stop_event.is_set():
                    raise InterruptedError

            with ThreadPoolExecutor(1) as executor, suppress(bt.BiotensorError):
                copy = executor.submit(
                    bt.keep_offline, copied_link, token=suite.token, progress=stop_if_requested
                )
                time.sleep(1 + round_index / 20)
                elapsed_ms = measure_view(round_index)
                assert not copy.done()
                stop_event.set()
            bt.offline_copies()[0].remove()
            time.sleep(0.3)
            return elapsed_ms

        variants = {"alone": measure_view, "shared": measure_view_during_copy}
        times_ms = run_interleaved(variants, ROUND_COUNT)
    print_row(title, *times_ms.values(), f"{times_ms['shared'] / times_ms['alone']:.2f}x")


def benchmark_utilization(title, path, network, side):
    """Print how busy the link and the processors are while `side`² pixels are transferred."""
    with ReaderSuite(path, network) as suite, tempfile.TemporaryDirectory() as directory:
        link = suite.client.describe(suite.array_id).link
        array, region = suite.openers[CLIENT]()[0], np.s_[:side, :side]
        pixels = np.asarray(array[region])
        names = (secrets.token_hex(4) for _ in itertools.count())
        export_region = (*region, *[slice(None)] * (pixels.ndim - 2))
        operations = {
            "read": lambda: np.asarray(array[region]),
            "export": lambda: bt.export(
                link, f"{directory}/{next(names)}.zarr", region=export_region, token=suite.token
            ),
            "upload": lambda: suite.client.upload(
                pixels, next(names), dim_labels="yxs"[: pixels.ndim]
            ),
        }
        for name, run_operation in operations.items():
            results = []
            for _ in range(3 if network == GIGABIT else 1):
                suite.clear_caches(CLIENT)
                suite.proxies[CLIENT].take_byte_counts()
                psutil.cpu_percent()
                elapsed_ms, _ = measure_call(run_operation)
                nbytes = max(suite.proxies[CLIENT].take_byte_counts())
                results.append((elapsed_ms, nbytes, psutil.cpu_percent()))
            elapsed_ms, nbytes, cpu_percent = sorted(results)[len(results) // 2]
            print_row(
                f"{network[0]:,} Mbit/s: {name} {title}",
                elapsed_ms,
                f"{get_transfer_ms(nbytes, network) / elapsed_ms:.0%}",
                f"{cpu_percent:.0f}%",
                f"{get_transfer_ms(pixels.nbytes, network) / elapsed_ms:.2f}x",
            )


def print_cold_regions():
    paths = list_files(8192) | {
        "CZI, uncompressed": data.ensure_uncompressed_plane(8192, ".czi"),
        "Zarr, lz4, 100² chunks": data.ensure_zarr_slide(6000, "u2", 100),
        "Zarr, zstd, 1024² chunks": data.ensure_zarr_slide(6000, "u2", 1024, "zstd"),
        "Zarr, lz4, uint8, 2048² chunks": data.ensure_zarr_slide(6000, "u1", 2048),
        "Zarr, lz4, float32, 300² chunks": data.ensure_zarr_slide(6000, "f4", 300),
    }
    if data.TISSUE_PATH.exists():
        paths["TIFF, JPEG, 240² tiles"] = data.ensure_tissue_slide(6000, 240)
    print_header("A cold 2048² region", "ms", "MB", "HTTP ms", "HTTP MB", "Ratio", "Raw", "Stored")
    for title, path in paths.items():
        benchmark_cold_region(title, path, WIFI)


def print_interfaces():
    print_header("Interface", "ms", "MB", "Raw", "Again: ms", "Again: bytes")
    for title, path in list_files(4096).items():
        benchmark_interfaces(title, path)


def print_contention():
    print_header("A cold view (ms)", "alone", "during an offline copy", "Ratio")
    for view_side in (2048, 256):
        benchmark_contention(f"{view_side}²", data.ensure_zarr_slide(8192), view_side)


def print_utilization():
    print_header("Transfer", "ms", "Link busy", "CPU busy", "Raw")
    for network, side in ((SLOW, 4096), (GIGABIT, 8192)):
        for title, path in list_files(8192).items():
            benchmark_utilization(title, path, network, side)


def main():
    for print_table in (print_cold_regions, print_interfaces, print_contention, print_utilization):
        print_table()
        print()
