"""Measure time and memory, and print Markdown tables."""

import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median
from threading import Event, Thread

import psutil

_MEMORY_POLL_INTERVAL = 0.02


def measure_call(function, *arguments):
    """Call `function(*arguments)`, and return the elapsed milliseconds and the result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return (time.perf_counter() - start_time) * 1000, result


def run_interleaved(variants, round_count):
    """Run all `variants` in each round, in rotating order, and return their medians by name.

    A variant is called with the round index, and returns the milliseconds that it measured.
    """
    times_ms = defaultdict(list)
    names = list(variants)
    for round_index in range(round_count):
        offset = round_index % len(names)
        for name in names[offset:] + names[:offset]:
            times_ms[name].append(variants[name](round_index))
    return {name: median(times_ms[name]) for name in variants}


def format_cell(value):
    """Format a string, a number, or None for a missing value."""
    if value is None or isinstance(value, str):
        return value or "–"
    if value >= 20:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def print_row(*cells):
    """Print one row of a table."""
    print("| " + " | ".join(map(format_cell, cells)) + " |", flush=True)


def print_header(*column_names):
    """Print the header of a table."""
    print_row(*column_names)
    print("|" + "---|" * len(column_names))


@contextmanager
def track_peak_memory(*pids):
    """Yield a list that holds the peak increase in resident memory of each process, in MB."""
    processes = [psutil.Process(pid) for pid in pids]
    baseline_bytes = [process.memory_info().rss for process in processes]
    peaks_mb = [0.0] * len(pids)
    stop_event = Event()

    def poll_memory():
        while not stop_event.wait(_MEMORY_POLL_INTERVAL):
            for index, process in enumerate(processes):
                increase_mb = (process.memory_info().rss - baseline_bytes[index]) / 1e6
                peaks_mb[index] = max(peaks_mb[index], increase_mb)

    thread = Thread(target=poll_memory)
    thread.start()
    try:
        yield peaks_mb
    finally:
        stop_event.set()
        thread.join()
