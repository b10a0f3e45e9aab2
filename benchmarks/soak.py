"""Eight clients read and upload for ten minutes, while their server is killed every 30 s.

They reach the server through a proxy, so they use the disk cache, which is too small for the data.
A writer keeps changing one of the stores.
"""

import itertools
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np
import psutil
import zarr

import napari_biotensor as bt
from benchmarks import data
from benchmarks.timing import print_header, print_row
from napari_biotensor.client.chunks.disk_cache import DiskCacheSettings, write_cache_settings
from napari_biotensor.client.context import get_default_context
from tests.support import images, servers
from tests.support.proxy import run_proxy

KILL_COUNT = 20
KILL_INTERVAL_SECONDS = 30
CLIENT_COUNT = 8
WRITE_INTERVAL_SECONDS = 0.5


class ChangingStore:
    """A store of 2,048 chunks. Each write fills a plane with the next generation number."""

    def __init__(self, path):
        pixels = np.zeros((8, 2048, 2048), "u2")
        self.path = images.write_ome_zarr(path, pixels, "tyx", chunks=(1, 128, 128))
        # For each plane, the generation of the last write that has finished.
        self._generations = [0] * len(pixels)

    def run_writer(self, stop_event):
        array = zarr.open_array(self.path / "0", config={"write_empty_chunks": True})
        for generation in itertools.count(1):
            if stop_event.wait(WRITE_INTERVAL_SECONDS):
                break
            t = generation % len(self._generations)
            array[t] = generation
            self._generations[t] = generation

    def check_plane(self, client, array_id, rng):
        """Open the store, and check that a plane of level 0 or a computed level is not stale."""
        t, level = int(rng.integers(len(self._generations))), int(rng.integers(2))
        min_generation, has_unwritten_planes = self._generations[t], 0 in self._generations
        try:
            pixels = np.asarray(client.open(array_id, level)[t, :512, :512])
        except bt.ContentChangedError:
            return "reads refused because of a write"
        except bt.ReadError as error:
            if error.reason != "incomplete_frame" or not has_unwritten_planes:
                raise
            return "reads refused because the frame was not written yet"
        assert pixels.min() >= min_generation
        return "planes of the changing store, none stale"


def run_client(url, client_index, frames, changing_store, stop_event):
    """Read frames, and upload four in every 100th iteration, until `stop_event` is set.

    Return the count of each result, and the first frame index of each upload by array id.
    """
    client = bt.connect(url, servers.TOKEN)
    changing_id = client.tensors("changing")[0].array_id
    rng = np.random.default_rng(client_index)
    result_counts = Counter()
    start_frame_by_id = {}
    array = client.open(client.tensors("movie")[0].array_id)
    for iteration in itertools.count():
        t = int(rng.integers(96))
        name = f"{client_index}-{iteration}"
        while not stop_event.is_set():
            try:
                if iteration % 10 == 1:
                    result_counts[changing_store.check_plane(client, changing_id, rng)] += 1
                elif iteration % 100:
                    assert (np.asarray(array[t]) == frames[t]).all()
                    result_counts["planes read, all right"] += 1
                else:
                    info = client.upload(frames[t : t + 4], name, resume=True)
                    start_frame_by_id[info.array_id] = t
                break
            except bt.ServerUnavailableError:
                result_counts["clear errors while it was away"] += 1
                time.sleep(0.3)
            except bt.UploadError as error:
                # The server was killed just after it published the upload.
                assert error.reason == "name_taken"
                start_frame_by_id[f"scratch/@fields/{name}"] = t
                break
        else:
            break
    return result_counts, start_frame_by_id


def get_resource_usage(pid):
    """Return the resident memory in MB, thread count and file descriptor count of a process."""
    process = psutil.Process(pid)
    return process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()


def main():
    frames = data.make_pixels((100, 1024, 1024))
    movie_path = data.ensure_zarr_movie(100, 1024)
    stop_event = Event()
    usage_samples = []
    get_default_context().chunk_cache.set_capacity(2**26)
    write_cache_settings(DiskCacheSettings(max_gib=0.1))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        changing_store = ChangingStore(directory / "changing.zarr")
        (token_path := directory / "token").write_text(servers.TOKEN)
        options = "--writable", "--state-dir", directory / "state", "--token-file", token_path
        server = stack.enter_context(
            servers.ServerProcess(movie_path, changing_store.path, *options)
        )
        proxy = stack.enter_context(run_proxy(server.port))
        executor = stack.enter_context(ThreadPoolExecutor(CLIENT_COUNT + 1))
        stack.callback(stop_event.set)
        writer = executor.submit(changing_store.run_writer, stop_event)
        futures = [
            executor.submit(run_client, proxy.url, index, frames, changing_store, stop_event)
            for index in range(CLIENT_COUNT)
        ]
        for _ in range(KILL_COUNT):
            time.sleep(KILL_INTERVAL_SECONDS)
            usage_samples.append(
                [*get_resource_usage(os.getpid()), *get_resource_usage(server.process.pid)]
            )
            server.kill()
            server.start()
        stop_event.set()
        writer.result()
        total_counts = Counter()
        client = bt.connect(server.url)
        for future in futures:
            result_counts, start_frame_by_id = future.result()
            total_counts += result_counts
            for array_id, t in start_frame_by_id.items():
                assert (np.asarray(client.open(array_id)) == frames[t : t + 4]).all()
                total_counts["uploads, all whole"] += 1
    print(", ".join(f"{count:,} {result}" for result, count in total_counts.items()), "\n")
    column_names = [
        f"{process} {resource}"
        for process in ("client", "server")
        for resource in ("MB", "threads", "handles")
    ]
    print_header("Median", *column_names)
    print_row("Kills 2 to 6", *np.median(usage_samples[1:6], 0))
    print_row("The last five", *np.median(usage_samples[-5:], 0))
