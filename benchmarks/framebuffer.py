"""A virtual screen, and a process that records what is really on it."""

import mmap
import multiprocessing
import os
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_SCREEN_SHAPE = (1000, 1600)
_POLL_INTERVAL = 0.004
# Every n-th pixel is recorded along each axis.
SAMPLE_STEP = 4


class FrameRecorder:
    """Records the changes of a box of the X window dump at `path`, with monotonic times."""

    def __init__(self, path):
        self._connection, child_connection = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_record_frames, args=(path, child_connection), daemon=True
        )
        self._process.start()

    def start(self, box):
        self._connection.send(box)
        self._connection.recv()

    def stop(self):
        """Return a list of times and RGB frames. The first is from before `start` returned."""
        self._connection.send(None)
        return self._connection.recv()


@contextmanager
def open_virtual_screen():
    """Start Xvfb, make it this process's display, and yield a `FrameRecorder` for it."""
    height, width = _SCREEN_SHAPE
    with tempfile.TemporaryDirectory() as directory:
        options = f"-displayfd 1 -screen 0 {width}x{height}x24 -fbdir".split()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["Xvfb", *options, directory], **pipes) as server:
            try:
                os.environ["DISPLAY"] = f":{int(server.stdout.readline())}"
                yield FrameRecorder(Path(directory, "Xvfb_screen0"))
            finally:
                server.terminate()


def _record_frames(path, connection):
    with open(path, "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    header_size, color_count = struct.unpack_from(">I72xI", memory)
    screen = np.ndarray(_SCREEN_SHAPE, np.uint32, memory, header_size + 12 * color_count)
    while True:
        region = screen[connection.recv()][::SAMPLE_STEP, ::SAMPLE_STEP]
        frames = [(time.monotonic(), region.copy())]
        connection.send(None)
        while not connection.poll(_POLL_INTERVAL):
            if not np.array_equal(region, frames[-1][1]):
                frames.append((time.monotonic(), region.copy()))
        connection.recv()
        connection.send([(t, frame[..., None].view(np.uint8)[..., 2::-1]) for t, frame in frames])
