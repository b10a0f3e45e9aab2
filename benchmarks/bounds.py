"""Measurements that are compared with a fixed limit, because no peer library is comparable."""

import os
import subprocess
import sys
from functools import partial
from statistics import median

import numpy as np
import tifffile
import zarr

import napari_biotensor as bt
from benchmarks import catalogs, data
from benchmarks.timing import (
    measure_call,
    print_header,
    print_row,
    run_interleaved,
    track_peak_memory,
)
from napari_biotensor.client.catalog.directories import (
    ROOT_KEY,
    list_directory_sources,
    list_subdirectories,
    search_sources,
)
from napari_biotensor.client.context import get_default_context
from napari_biotensor.protocol.source_index import SEPARATOR
from napari_biotensor.system.directories import get_cache_directory, get_data_directory
from tests.support import images


def measure_median_ms(function, round_count=5):
    return median(measure_call(function)[0] for _ in range(round_count))


def benchmark_startup():
    """Time importing the package, and `--help`."""

    def make_variant(*arguments):
        return lambda _: measure_call(subprocess.check_output, [sys.executable, *arguments])[0]

    variants = {
        "baseline": make_variant("-c", ""),
        "import": make_variant("-c", "import napari_biotensor"),
        "help": make_variant("-m", "napari_biotensor.cli", "--help"),
    }
    times_ms = run_interleaved(variants, 7)
    import_ms = times_ms["import"] - times_ms["baseline"]
    print_row("`import napari_biotensor`, beyond starting Python", "50", import_ms)
    print_row("`--help`", "300", times_ms["help"])


def measure_listing(path):
    """Start a server for `path`, and list its catalog.

    Return the milliseconds until the first page and until the full list, and the tensor count.
    """
    startup_ms, server = measure_call(bt.serve, path)
    with server:
        client = bt.connect(server.url)
        first_page_ms, _ = measure_call(list_subdirectories, client.connection, ROOT_KEY, 0, 200)
        full_list_ms, tensors = measure_call(client.tensors)
    return startup_ms + first_page_ms, startup_ms + first_page_ms + full_list_ms, len(tensors)


def forget_scanned_files():
    """Make the next scan of the personal server a first one."""
    for file in (
        *get_cache_directory().glob("scan-*"),
        *get_data_directory().glob("personal/images.*"),
    ):
        file.unlink()


def benchmark_scan():
    """Time the scan of 10,000 TIFFs, against a loop that only reads their headers."""
    tiff_directory = data.ensure_small_tiffs()

    def read_headers():
        for path in tiff_directory.glob("*/*"):
            with tifffile.TiffFile(path) as tiff:
                assert tiff.series[0].shape

    def measure_scan(*, is_cold):
        if is_cold:
            forget_scanned_files()
        _, total_ms, tensor_count = measure_listing(tiff_directory)
        assert tensor_count == 10_000
        return total_ms

    first_page_ms = median(measure_listing(data.ensure_zarr_slide(16384))[0] for _ in range(5))
    print_row("Start the server, to its first listing", "1,500", first_page_ms)
    variants = {
        "cold": lambda _: measure_scan(is_cold=True),
        "warm": lambda _: measure_scan(is_cold=False),
        "baseline": lambda _: measure_call(read_headers)[0],
    }
    times_ms = run_interleaved(variants, 3)
    limit_ms = 2 * times_ms["baseline"]
    print_row("Start, and list 10,000 TIFFs; twice a bare loop", limit_ms, times_ms["cold"])
    print_row("The same after a restart; a tenth of that", limit_ms / 10, times_ms["warm"])


def benchmark_open():
    """Time opening a pyramid, which must not depend on the number of chunks."""
    for chunks_per_side in (10, 1000):
        write_file = partial(images.write_sparse_zarr, shape=(512 * chunks_per_side,) * 2)
        with bt.serve(
            data.ensure_cached_file(f"sparse-{chunks_per_side}.zarr", write_file)
        ) as server:
            client = bt.connect(server.url)
            array_id = client.tensors()[0].array_id
            open_ms = measure_median_ms(partial(client.pyramid, array_id), 30)
            print_row(f"Open all levels of {chunks_per_side**2:,} chunks", "flat", open_ms)


def benchmark_call_overhead():
    """Time a minimal call after unrelated CPU work, which is the lower bound for opening."""
    times_ms = []
    with bt.serve() as server:
        client = bt.connect(server.url)
        unrelated_array = np.ones(2**25, "u1")
        for _ in range(30):
            unrelated_array.sum()
            times_ms.append(measure_call(client.health)[0])
    print_row("One `health` call, after other work", None, median(times_ms))


def benchmark_catalog_queries():
    """Time listing and searching a catalog of a million sources."""
    with catalogs.serve_synthetic_catalog(10**6) as url:
        connection = bt.connect(url).connection
        plate_key = SEPARATOR.join(["lab", "project 3", "plate 4"])
        print_row(
            "List the folders in one, of 10⁶ sources",
            "200",
            measure_median_ms(partial(list_subdirectories, connection, "lab", 0, 200)),
        )
        print_row(
            "List a page of a folder",
            "200",
            measure_median_ms(partial(list_directory_sources, connection, plate_key, 0, 200)),
        )
        for search in ("well 77", "e"):
            print_row(
                f"Search them for `{search}`",
                "200",
                measure_median_ms(partial(search_sources, connection, search, 0, 200)),
            )


def benchmark_memory():
    """Measure the peak memory of the client and the server while 20 GB are read."""

    def write_linked_chunks(path):
        images.write_sparse_zarr(path, (600, 4096, 4096), "tyx", "u2")
        zarr.open_array(path / "0")[0, :512, :512] = data.make_pixels((512, 512))
        chunk_file = (path / "0/0.0.0").rename(path / "tile")
        for t, y, x in np.ndindex(600, 8, 8):
            os.link(chunk_file, path / f"0/{t}.{y}.{x}")

    chunk_cache = get_default_context().chunk_cache
    with bt.serve(data.ensure_cached_file("long.zarr", write_linked_chunks)) as server:
        client = bt.connect(server.url)
        array = client.open(client.tensors()[0].array_id)
        chunk_cache.clear()
        with track_peak_memory(os.getpid(), server.pid) as peaks_mb:
            for y, x, t in np.ndindex(2, 2, 600):
                view = array[t, y * 2048 : y * 2048 + 2048, x * 2048 : x * 2048 + 2048]
                assert np.asarray(view).any()
    client_mb, server_mb = peaks_mb
    print_row(
        "Client memory after viewing 20 GB (MB)", chunk_cache.max_bytes / 1e6 + 300, client_mb
    )
    print_row("Server memory (MB)", 268 + 300, server_mb)


def main():
    print_header("Work (ms)", "Bound", "Measured")
    benchmark_startup()
    benchmark_scan()
    benchmark_open()
    benchmark_call_overhead()
    benchmark_catalog_queries()
    benchmark_memory()
