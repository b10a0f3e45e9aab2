"""Uploads, computed levels of a file without a pyramid, and concurrent clients."""

import itertools
import os
import shutil
import subprocess
import sys
import time
from statistics import median

import dask.array as da
import numpy as np
import tifffile
import zarr
from biopb.tensor import TensorFlightClient

import napari_biotensor as bt
from benchmarks import data
from benchmarks.timing import (
    measure_call,
    print_header,
    print_row,
    run_interleaved,
    track_peak_memory,
)
from napari_biotensor.client.context import get_default_context
from napari_biotensor.system.directories import get_cache_directory
from tests.support import images

# Arguments: a link, and the number of times to read 8192² pixels and print their sum.
_READER_SCRIPT = """
import sys, numpy as np, napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
get_default_context().chunk_cache.set_capacity(2**26)
array = bt.open(sys.argv[1])
print(flush=True)
for _ in range(int(sys.argv[2])):
    print(sum(int(np.asarray(array[y : y + 2048, :8192]).sum()) for y in range(0, 8192, 2048)))
"""


def print_comparison(title, client_ms, peer_ms):
    print_row(title, client_ms, peer_ms, f"**{peer_ms / client_ms:.1f}x**")


def benchmark_label_upload():
    """Time uploads of dense and sparse labels, against the official client."""
    shape = (64, 1024, 1024)
    path = data.ensure_cached_file(
        "volume.zarr", lambda path: images.write_sparse_zarr(path, shape, "zyx")
    )
    dense_labels = np.kron(
        images.make_noise((16, 32, 32), "u4", max_value=900), np.ones((4, 32, 32), "u4")
    )
    is_labeled_plane = np.arange(64) // 16 == 1
    sparse_labels = dense_labels * is_labeled_plane[:, None, None].astype("u4")
    unique_names = itertools.count()
    with bt.serve(path) as server:
        client = bt.connect(server.url)
        official_client = TensorFlightClient(server.url, token=server.token)
        array_id = client.tensors(path.name)[0].array_id

        def upload_with_official_client(labels):
            array = da.from_array(labels, (1, 1024, 1024))
            target = f"zarr://{array_id}/@labels/{next(unique_names)}"
            descriptor = official_client.setup_array_upload(target, array)
            official_client.upload_array(descriptor, array)
            return descriptor

        def upload_with_client(labels):
            return client.upload(labels, str(next(unique_names)), labels_of=array_id)

        def measure_upload(upload_labels, labels):
            elapsed_ms, result = measure_call(upload_labels, labels)
            assert (np.asarray(client.open(result.array_id)) == labels).all()
            return elapsed_ms

        def make_variant(upload_labels, labels):
            return lambda _: measure_upload(upload_labels, labels)

        for density, labels in (("dense", dense_labels), ("a quarter full", sparse_labels)):
            variants = {
                "client": make_variant(upload_with_client, labels),
                "peer": make_variant(upload_with_official_client, labels),
            }
            times_ms = run_interleaved(variants, 5)
            title = f"Upload 256 MiB of labels, {density}; official client"
            print_comparison(title, times_ms["client"], times_ms["peer"])
        official_client.close()


def benchmark_computed_level():
    """Time the coarsest level of a TIFF without a pyramid, against dask's `coarsen`."""
    path = data.ensure_tiff_slide(16384, has_pyramid=False)
    results = []

    def measure_client(*, is_cold):
        if is_cold:
            for cache_directory in get_cache_directory().glob("levels-*"):
                shutil.rmtree(cache_directory)
        get_default_context().chunk_cache.clear()
        with bt.serve(path) as server:
            client = bt.connect(server.url)
            array_id = client.tensors(path.name)[0].array_id
            time.sleep(2)  # Let the server import its libraries, as the peer already has.
            elapsed_ms, pixels = measure_call(lambda: np.asarray(client.open(array_id, -1)))
        results.append(pixels)
        return elapsed_ms

    def coarsen_with_dask():
        array = da.from_zarr(zarr.open(tifffile.imread(path, aszarr=True), mode="r"))
        return np.rint(da.coarsen(np.mean, array, {0: 16, 1: 16}).compute())

    def measure_peer(_):
        elapsed_ms, pixels = measure_call(coarsen_with_dask)
        results.append(pixels)
        return elapsed_ms

    variants = {
        "cold": lambda _: measure_client(is_cold=True),
        "peer": measure_peer,
        "warm": lambda _: measure_client(is_cold=False),
    }
    times_ms = run_interleaved(variants, 3)
    assert all(np.array_equal(pixels, results[0]) for pixels in results)
    title = "First overview of a flat 16384² TIFF; tifffile with `coarsen`"
    print_comparison(title, times_ms["cold"], times_ms["peer"])
    print_comparison("The same after a restart", times_ms["warm"], times_ms["peer"])


def benchmark_upload_memory():
    """Measure the time and peak memory of uploading a 4.2 GB dask array."""
    with bt.serve() as server:
        client = bt.connect(server.url)
        array = da.random.default_rng(0).integers(
            0, 4000, (500, 2048, 2048), "u2", chunks=(1, 2048, 2048)
        )
        with track_peak_memory(os.getpid(), server.pid) as peaks_mb:
            elapsed_ms, info = measure_call(client.upload, array, "huge")
        assert (client.open(info.array_id)[-1] == array[-1]).all().compute()
        client.discard(info.array_id)
    client_mb, server_mb = peaks_mb
    print_row(
        "Upload 4.2 GB from dask",
        f"{elapsed_ms / 1000:.0f} s; client +{client_mb:.0f} MB, server +{server_mb:.0f} MB",
    )


def benchmark_concurrent_clients():
    """Measure read latency during a bulk read, and the server's memory with 16 clients."""
    with bt.serve(data.ensure_zarr_slide(16384), data.ensure_zarr_movie(100, 1024)) as server:
        client = bt.connect(server.url)
        link = client.describe(client.tensors("slide")[0].array_id).link
        movie = client.open(client.tensors("movie")[0].array_id)

        def start_reader(round_count):
            command = [sys.executable, "-c", _READER_SCRIPT, link, str(round_count)]
            return subprocess.Popen(command, stdout=subprocess.PIPE)

        def measure_random_access():
            get_default_context().chunk_cache.clear()
            return median(measure_call(np.asarray, movie[t * 37 % 100])[0] for t in range(60))

        idle_ms = measure_random_access()
        with start_reader(10**6) as bulk_reader:
            bulk_reader.stdout.readline()
            time.sleep(0.5)
            contended_ms = measure_random_access()
            bulk_reader.kill()
        print_row(
            "Jump to a plane: alone; beside a bulk reader",
            f"{idle_ms:.1f} ms; {contended_ms:.1f} ms",
        )
        with track_peak_memory(server.pid) as peaks_mb:
            readers = [start_reader(3) for _ in range(16)]
            sums = {int(line) for reader in readers for line in reader.communicate()[0].split()}
        assert sums == {int(data.make_pixels((8192, 8192)).sum())}
        print_row("16 clients read 400 MB each, all rightly", f"server +{peaks_mb[0]:.0f} MB")


def main():
    # Memory is measured first, while this process has no freed memory to reuse.
    print_header("Work", "Measured")
    benchmark_upload_memory()
    benchmark_concurrent_clients()
    print()
    print_header("Work (ms); peer", "ours", "peer", "Ratio")
    benchmark_label_upload()
    benchmark_computed_level()
