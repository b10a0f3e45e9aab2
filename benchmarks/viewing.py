"""The array reads that a viewer performs to open, pan and play an image, for each reader."""

import time
from statistics import mean

import numpy as np

from benchmarks import data
from benchmarks.peers import CLIENT, DECODE, READER_NAMES, ReaderSuite, read_slice
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.layers.loading.layer_data import build_layer_data, open_layers

ROUND_COUNT = 15
FRAME_INTERVAL_SECONDS = 1 / 30


def compare_readers(suite, title, measure_round, round_count=ROUND_COUNT, excluded_readers=()):
    """Print each reader's median time, and the ratio of the fastest peer's to the client's.

    `measure_round(reader_name, round_index)` returns milliseconds and a result, which must be
    equal for all readers.
    """
    expected_by_round = {}

    def make_variant(reader_name):
        def run_round(round_index):
            elapsed_ms, result = measure_round(reader_name, round_index)
            expected = expected_by_round.setdefault(round_index, result)
            assert np.array_equal(expected, result), (title, reader_name)
            return elapsed_ms

        return run_round

    variants = {name: make_variant(name) for name in suite.openers if name not in excluded_readers}
    times_ms = run_interleaved(variants, round_count)
    best_peer_ms = min(times_ms[name] for name in times_ms if name not in (CLIENT, DECODE))
    print_row(
        title, *map(times_ms.get, READER_NAMES), f"**{best_peer_ms / times_ms[CLIENT]:.1f}x**"
    )


def benchmark_slide(suite, title):
    """Time opening and panning a 2-D pyramid. Return the levels by reader name."""
    levels = {name: open_levels() for name, open_levels in suite.openers.items()}
    side = levels[CLIENT][0].shape[0]
    view_side = min(2048, side // 2)
    rng = np.random.default_rng(0)
    views = [
        np.s_[y : y + view_side, x : x + view_side]
        for y, x in rng.integers(0, (side - view_side) // 512, (ROUND_COUNT, 2)) * 512
    ]

    def measure_open(reader_name, round_index):
        elapsed_ms, arrays = measure_call(suite.openers[reader_name])
        return elapsed_ms, arrays[0].shape

    def measure_first_image(reader_name, round_index):
        def load_with_client():
            info = suite.client.describe(suite.array_id, metadata=True)
            (request,) = open_layers(suite.client, info, suite.client.connection.link)
            return np.asarray(build_layer_data(request)[0][-1])

        def load_with_peer():
            pixels = read_slice(reader_name, suite.openers[reader_name]()[-1], np.s_[:, :])
            # napari computes these as the contrast limits.
            pixels.min()
            pixels.max()
            return pixels

        suite.clear_caches(reader_name)
        return measure_call(load_with_client if reader_name == CLIENT else load_with_peer)

    def measure_cold_pan(reader_name, round_index):
        suite.clear_caches(reader_name)
        return measure_call(read_slice, reader_name, levels[reader_name][0], views[round_index])

    def measure_warm_pan(reader_name, round_index):
        read_slice(reader_name, levels[reader_name][0], views[round_index])
        return measure_call(read_slice, reader_name, levels[reader_name][0], views[round_index])

    compare_readers(suite, f"{title}: open all levels", measure_open)
    compare_readers(suite, f"{title}: link to first picture", measure_first_image)
    compare_readers(suite, f"{title}: pan to a new {view_side}² view", measure_cold_pan)
    compare_readers(suite, f"{title}: pan back", measure_warm_pan)
    return levels


def benchmark_bulk_reads(suite, title, levels):
    """Time reading and reducing 8192² pixels of `levels`, the result of `benchmark_slide`."""
    region = np.s_[:8192, :8192]

    def measure_asarray(reader_name, round_index):
        suite.clear_caches(reader_name)
        array = levels[reader_name][0]
        if reader_name == DECODE:  # It reads on indexing, so the indexing must be timed.
            elapsed_ms, pixels = measure_call(read_slice, reader_name, array, region)
        else:
            elapsed_ms, pixels = measure_call(np.asarray, array[region])
        return elapsed_ms, pixels[::7, ::7]

    def measure_max(reader_name, round_index):
        suite.clear_caches(reader_name)
        return measure_call(lambda: levels[reader_name][0][region].max().compute())

    compare_readers(suite, f"{title}: `np.asarray` of 8192²", measure_asarray, 5)
    compare_readers(suite, f"{title}: dask `max` of 8192²", measure_max, 5, [DECODE])


def benchmark_movie(suite, title):
    """Time random access to the planes of a 3-D array, and their playback."""
    arrays = {name: open_levels()[0] for name, open_levels in suite.openers.items()}
    rng = np.random.default_rng(0)
    frame_indices = rng.permutation(np.arange(0, arrays[CLIENT].shape[0], 6)).tolist()

    def measure_playback(reader_name, round_index):
        suite.clear_caches(reader_name)
        frame_times_ms = []
        for t in range(60):
            elapsed_ms, pixels = measure_call(read_slice, reader_name, arrays[reader_name], (t,))
            frame_times_ms.append(elapsed_ms)
            time.sleep(max(0, FRAME_INTERVAL_SECONDS - elapsed_ms / 1000))
        return mean(frame_times_ms), pixels

    def measure_cold_plane(reader_name, round_index):
        suite.clear_caches(reader_name)
        return measure_call(
            read_slice, reader_name, arrays[reader_name], (frame_indices[round_index],)
        )

    def measure_warm_plane(reader_name, round_index):
        key = (frame_indices[round_index],)
        read_slice(reader_name, arrays[reader_name], key)
        return measure_call(read_slice, reader_name, arrays[reader_name], key)

    # Only a suite with added latency lacks DECODE, and its playback is slow.
    playback_rounds = 3 if DECODE in arrays else 1
    compare_readers(suite, f"{title}: jump to a plane", measure_cold_plane)
    compare_readers(suite, f"{title}: a plane seen before", measure_warm_plane)
    compare_readers(suite, f"{title}: play, mean wait a step", measure_playback, playback_rounds)


def print_table_header():
    print_header("Work (ms)", *READER_NAMES, "Ratio")


def main():
    print_table_header()
    slide_paths = {
        "Zarr 16384² uint16": data.ensure_zarr_slide(16384),
        "Zarr 3000² float32": data.ensure_zarr_slide(3000, "f4", 256),
        "Zarr 6000² uint8, 2048² chunks": data.ensure_zarr_slide(6000, "u1", 2048),
        "TIFF 16384² RGB": data.ensure_tiff_slide(16384, is_rgb=True),
    }
    for title, path in slide_paths.items():
        with ReaderSuite(path) as suite:
            levels = benchmark_slide(suite, title)
            if "16384" in title:
                benchmark_bulk_reads(suite, title, levels)
    movie_paths = {
        "Zarr 1024² uint16": data.ensure_zarr_movie(100, 1024),
        "Zarr 300² float32": data.ensure_zarr_movie(100, 300, "f4", 300),
        "Zarr 1024² uint16, 64³ chunks": data.ensure_zarr_volume(128, 1024, 64),
        "TIFF 1024² uint16": data.ensure_tiff_movie(100, 1024),
    }
    for title, path in movie_paths.items():
        with ReaderSuite(path) as suite:
            benchmark_movie(suite, title)
