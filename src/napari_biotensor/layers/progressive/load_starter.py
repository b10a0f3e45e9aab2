"""Start the new loads of a frame together, and wait for those that are about to arrive."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from threading import Event

from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.layers.progressive.layer_loader import LayerLoader

# A frame waits this long for data that is about to arrive, so that a fast link does not flicker.
_MAX_WAIT_SECONDS = 0.1
# During a drag, this many central tiles are requested, at most once in this interval.
_DRAG_TILE_COUNT = 6
_DRAG_CENTER_INTERVAL = 0.06


class LoadStarter:
    """Starts the loads of one window. Its owner sets `progress` whenever a chunk arrives."""

    def __init__(self) -> None:
        self.progress = Event()
        # A wait that times out clears this, so that a frozen server delays only one frame.
        self.should_wait = True
        self._next_center_time = 0.0

    def start_loads(self, loaders: Sequence[LayerLoader]) -> None:
        """Request the previews and then the tiles of `loaders`, and wait if they will come soon."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        loads = [loader.load for loader in loaders if loader.load]
        round_trip = max(loader.scheduler.throughput.round_trip.seconds for loader in loaders)
        max_seconds = _MAX_WAIT_SECONDS - round_trip
        is_fast = sum(load.target.estimate_seconds() for load in loads) <= max_seconds
        self._submit_requests(loaders, is_fast=is_fast)
        if is_fast:
            self._wait_for_reads([load.target for load in loads], deadline)
        for loader in loaders:
            loader.apply_results()
        previews = [load.preview for load in loads if load.preview and not load.has_picture]
        if sum(preview.estimate_seconds() for preview in previews) <= max_seconds:
            self._wait_for_reads(previews, deadline)
        for loader in loaders:
            if loader.load and not loader.load.target.is_started:
                loader.prefetch_nearby(len(loaders))

    def _submit_requests(self, loaders: Sequence[LayerLoader], *, is_fast: bool) -> None:
        should_load_center = time.monotonic() >= self._next_center_time
        if should_load_center:
            self._next_center_time = time.monotonic() + _DRAG_CENTER_INTERVAL
        with ExitStack() as stack:
            for scheduler in {loader.scheduler for loader in loaders}:
                stack.enter_context(scheduler.defer_dispatch())
            for loader in loaders:
                loader.start_preview()
            for loader in loaders:
                # The tiles of a plane that a drag passes would only delay the next previews.
                if is_fast or not loader.is_dragging:
                    loader.start_target()
                elif should_load_center:
                    loader.start_target(max(1, _DRAG_TILE_COUNT // len(loaders)))
                loader.cancel_replaced_loads()

    def _wait_for_reads(self, reads: Sequence[PartialRead], deadline: float) -> None:
        while self.should_wait:
            self.progress.clear()
            for read in reads:
                read.apply_results()
            if all(read.has_stopped for read in reads):
                return
            remaining_seconds = deadline - time.monotonic()
            self.should_wait = remaining_seconds > 0 and self.progress.wait(remaining_seconds)
