"""The `viewing` benchmarks, with 30 ms of network latency in each direction."""

from benchmarks import data, viewing
from benchmarks.peers import ReaderSuite

NETWORK = (float("inf"), 0.06)


def main():
    viewing.print_table_header()
    with ReaderSuite(data.ensure_zarr_slide(16384), NETWORK) as suite:
        viewing.benchmark_slide(suite, "Zarr 16384² uint16")
    with ReaderSuite(data.ensure_zarr_movie(100, 1024), NETWORK) as suite:
        viewing.benchmark_movie(suite, "Zarr 1024² uint16")
