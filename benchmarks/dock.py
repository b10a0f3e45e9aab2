"""Responsiveness of the dock with a catalog of 100,000 sources."""

import time
from itertools import pairwise

from qtpy.QtCore import Qt, QTimer

from benchmarks import catalogs, window
from benchmarks.timing import measure_call, print_header, print_row
from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.plugin.application import create_viewer


def main():
    viewer = create_viewer()
    viewer.window.resize(1400, 900)
    dock = get_viewer_controller(viewer).show_browser()
    window.run_event_loop(1)

    def get_loaded_rows():
        tree = dock.catalog.current_view
        return {
            index.data(): index
            for index in tree.get_visible_indexes()
            if index.data() != "Loading…"
        }

    def connect_and_wait(url):
        dock.open_address(url)
        window.wait_until(get_loaded_rows)

    def expand_row(name):
        window.wait_until(lambda: name in get_loaded_rows())
        dock.catalog.current_view.expand(get_loaded_rows()[name])

    with catalogs.serve_synthetic_catalog(100_000) as url:
        # The interval between two ticks is the time for which the event loop was blocked.
        tick_times = []
        timer = QTimer(timerType=Qt.TimerType.PreciseTimer, interval=1)
        timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
        timer.start()
        first_rows_ms, _ = measure_call(connect_and_wait, url)
        expand_row("project 3")
        expand_row("plate 4")
        for search in ("", "w", "we", "well", "well 7", "well 77", "plate"):
            dock.search_field.setText(search)
            window.run_event_loop(0.5)
            for _ in range(8):
                dock.catalog.current_view.scrollToBottom()
                window.run_event_loop(0.15)
        timer.stop()
        row_count = dock.catalog.current_view.row_model.rowCount()
        viewer.close()
    assert row_count > 600
    max_stall_ms = 1000 * max(later - earlier for earlier, later in pairwise(tick_times))
    print_header("Work (ms)", "Bound", "Measured")
    print_row("From connecting to the first rows", "300", first_rows_ms)
    print_row("Longest stall while browsing and searching", "50", max_stall_ms)
