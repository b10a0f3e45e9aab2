"""What recognizing images costs, and how long a new file, a slow query or a frozen server take."""

import os
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

import napari_biotensor as bt
from benchmarks import data
from benchmarks.bounds import forget_scanned_files, measure_listing
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.formats import registry
from napari_biotensor.server.discovery import indexing
from napari_biotensor.server.discovery.fingerprints import compute_fingerprint
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.server.identity.database import ImageDatabase
from napari_biotensor.server.identity.match_context import MatchContext
from napari_biotensor.server.identity.quick_matcher import QuickMatcher
from tests.server.catalog.test_query_cost import SLOW_MATCH_QUERY
from tests.support import images, servers


def benchmark_fingerprints():
    """Time all that a first scan does to recognize images, on one core, against the entire scan."""
    directory = data.ensure_small_tiffs()
    roots, tiff = [ServedRoot.from_location(str(directory))], registry.FORMATS_BY_NAME["tiff"]
    indexed = [indexing.read_dataset(tiff, str(path), roots) for path in directory.glob("*/*")]

    def identify_files():
        with (
            tempfile.TemporaryDirectory() as state,
            closing(ImageDatabase(Path(state))) as database,
        ):
            matcher = QuickMatcher(MatchContext(database, dict, None, lambda _: None))
            for entry in indexed:
                compute_fingerprint(entry.record.path, entry.dataset.tensors[0])
            new_images = [matcher.create_unrelated_image(entry.record) for entry in indexed]
            database.save_images(new_images, overwrite=False)

    def measure_first_scan(_):
        forget_scanned_files()
        return measure_listing(directory)[1]

    variants = {"scan": measure_first_scan, "identify": lambda _: measure_call(identify_files)[0]}
    times_ms = run_interleaved(variants, 5)
    share = 100 * times_ms["identify"] / (times_ms["scan"] - times_ms["identify"])
    print_row("Fingerprints, added to a first scan of 10,000 files (%)", 20, share)


def benchmark_new_file(directory_count):
    """Time the slowest of several new files among 100,000, until it is listed."""

    def write_files(directory):
        for index in range(100_000):
            (directory / str(index % directory_count)).mkdir(parents=True, exist_ok=True)
            np.save(directory / f"{index % directory_count}/{index}.npy", np.array([[index]]))

    directory = data.ensure_cached_file(f"arrays-in-{directory_count}", write_files)
    paths = [directory / "0" / f"new {index}.npy" for index in range(10)]
    for path in paths:
        path.unlink(missing_ok=True)
    with bt.serve(directory) as server:
        client = bt.connect(server.url)
        client.sources("new")

        def add_file(path):
            source_count = client.health()["source_count"]
            np.save(path, np.ones((2, 2)))
            servers.wait_until(lambda: client.health()["source_count"] > source_count, timeout=200)
            assert client.query(f"FROM source_tree WHERE name = '{path.name}'").num_rows

        slowest_ms = max(measure_call(add_file, path)[0] for path in paths)
    print_row(
        f"A new file among 100,000, {100_000 // directory_count:,} in a folder", 5000, slowest_ms
    )


def benchmark_slow_query():
    with bt.serve() as server:

        def run_query():
            with suppress(bt.InvalidRequestError):
                bt.connect(server.url).query(SLOW_MATCH_QUERY)

        print_row("Refuse a query that DuckDB cannot interrupt", 10_000, measure_call(run_query)[0])


def benchmark_frozen_server():
    """Time `put`, from the moment that its server is frozen until it exits."""
    with tempfile.TemporaryDirectory() as directory, bt.serve() as server:
        np.save(Path(directory, "a.npy"), images.make_noise((128, 1024, 1024)))
        client = bt.connect(server.url)
        command = servers.build_command("put", Path(directory, "a.npy"), server.url)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            servers.wait_until(
                lambda: client.query("FROM uploads WHERE uploaded_chunks > 0").num_rows
            )
            os.kill(server.pid, signal.SIGSTOP)
            exit_ms, status = measure_call(process.wait)
            os.kill(server.pid, signal.SIGCONT)
        assert status == 1
    print_row("`put` fails on a frozen server", 30_000, exit_ms)


def main():
    print_header("Work (ms)", "Bound", "Measured")
    benchmark_fingerprints()
    for directory_count in (1, 2000):
        benchmark_new_file(directory_count)
    benchmark_slow_query()
    benchmark_frozen_server()
