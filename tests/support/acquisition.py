"""Writers of a running acquisition, whose frames have two channels that are written in turn.

Run as a module, it writes `frame_count` frames, and prints the time at which each was finished.
"""

import sys
import time
from pathlib import Path

import numpy as np
import tifffile
import zarr

from tests.support import images

# "append" resizes the arrays for each frame, and "deep" does so with four frames in a chunk.
MODES = ("append", "append-0.5", "deep", "preallocated", "series")
_PREALLOCATED_COUNT = 50


def make_frame(index, side=64):
    """Return the channels of a frame. Each pixel, at each level, identifies the frame."""
    checkers = np.indices((side, side)).sum(axis=0) // 16 % 2
    return np.stack([10 * (index + 1) + 2 * channel + checkers for channel in (0, 1)]).astype("u2")


class AcquisitionWriter:
    """Creates or continues the acquisition in `directory`. `path` is what a user opens."""

    def __init__(self, directory, mode, side=64):
        self._mode, self._side = mode, side
        self.path = Path(directory, "t{t}_c{c}.tif" if mode == "series" else "live.zarr")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if mode != "series" and not self.path.exists():
            length = _PREALLOCATED_COUNT if mode == "preallocated" else 1
            images.write_ome_zarr(
                self.path,
                [np.zeros((length, 2, size, size), "u2") for size in (side, side // 2)],
                "tcyx",
                scale=[2, 1, 0.5, 0.5],
                chunks=(4 if mode == "deep" else 1, 1, side, side),
                version="0.5" if mode == "append-0.5" else "0.4",
            )

    def write_channel(self, index, channel, pixels=None):
        pixels = make_frame(index, self._side)[channel] if pixels is None else pixels
        if self._mode == "series":
            tifffile.imwrite(self.path.with_name(f"t{index}_c{channel}.tif"), pixels)
            return
        for level in (0, 1):
            array = zarr.open_array(self.path / str(level), mode="r+")
            if index >= array.shape[0]:
                array.resize((index + 1, *array.shape[1:]))
            array[index, channel] = pixels[:: 2**level, :: 2**level]

    def write_frame(self, index, exposure=0.0):
        self.write_channel(index, 0)
        time.sleep(exposure)
        self.write_channel(index, 1)


def main(directory, mode, start, frame_count, exposure, interval, side="64"):
    writer = AcquisitionWriter(directory, mode, int(side))
    for index in range(int(start), int(start) + int(frame_count)):
        writer.write_frame(index, float(exposure))
        print(time.time(), flush=True)
        time.sleep(float(interval))


if __name__ == "__main__":
    main(*sys.argv[1:])
