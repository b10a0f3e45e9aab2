"""The progress of an acquisition, whose frames are the indices of a tensor's first axis."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

# The number of frames that a writer may have in progress at the same time.
_MAX_OPEN_FRAMES = 4
# The seconds without a change after which an acquisition counts as ended.
LIVE_INTERVAL = 600.0
# The seconds between two writes of a program that is not paced by an instrument.
MIN_WRITE_TIMEOUT = 2.0


@dataclass(frozen=True)
class FrameStatus:
    """How many frames, along the first axis of a time-lapse or a file series, have been written.

    Attributes
    ----------
    complete_count : int
        Number of leading frames that are known to be complete.
    is_live : bool
        Whether the files have changed in the last ten minutes, or `write_timeout` is not 0. If
        so, the frames from `complete_count` on may be only partly written.
    final_count : int
        Number of leading frames whose files do not change again, unless they are rewritten.
    lineage : bytes
        Equal for two descriptions if the tensor has only grown between them.
    write_timeout : float
        Seconds for which the writer is still expected to continue with frame `complete_count`.
        If it is 0, the chunks that later frames lack are taken to be blank.
    """

    complete_count: int
    is_live: bool
    final_count: int
    lineage: bytes
    write_timeout: float = field(default=0.0, compare=False)


def count_complete_frames(started_count: int, has_all_files: Callable[[int], bool]) -> int:
    """Return how many of the first `started_count` frames are complete.

    If none of the last frames has all its files, the data is sparse, and a frame counts as
    complete once the next has started.
    """
    is_dense = False
    for frame in range(max(0, started_count - _MAX_OPEN_FRAMES), started_count):
        if has_all_files(frame):
            is_dense = True
        elif is_dense:
            return frame
    return started_count if is_dense else max(0, started_count - 1)


def wait_for_writer(get_write_timeout: Callable[[], float]) -> bool:
    """Return whether the writer has stopped. Only a timeout of the minimum length is waited for."""
    if 0 < (timeout := get_write_timeout()) <= MIN_WRITE_TIMEOUT:
        time.sleep(timeout)
        timeout = get_write_timeout()
    return timeout <= 0
