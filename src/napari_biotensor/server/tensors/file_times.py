"""Signatures and change times of local files."""

import hashlib
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from napari_biotensor.system.file_status import StatFunction, stat_file

_NS_PER_SECOND = 10**9
# Linux takes file timestamps from this clock, which advances every few milliseconds.
_CLOCK_REALTIME_COARSE = 5
# The resolution of that clock on other systems, at worst.
_CLOCK_RESOLUTION_NS = 16_000_000
# The resolution of file systems that store whole seconds, at worst.
_COARSE_RESOLUTION_NS = 2 * _NS_PER_SECOND
_POLL_INTERVAL = 0.0005


def compute_file_signature(paths: Iterable[str], get_stat: StatFunction = stat_file) -> str:
    """Return a hash that changes when any of `paths` is written, replaced, created or removed."""
    hasher = hashlib.blake2b(digest_size=8)
    for path in paths:
        try:
            stat = get_stat(path)
            hasher.update(b"%d %d %d;" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
            if os.name == "nt":  # A file that replaces another can have all three of its values.
                hasher.update(b"%d;" % stat.st_ino)
        except OSError:
            hasher.update(b"-")
    return hasher.hexdigest()


def read_file_stamp(path: str) -> tuple[bytes, int]:
    """Return a value that changes with the file at `path`, and its `get_change_time`."""
    try:
        stat = stat_file(path)
    except OSError:
        return b"-", get_change_time(path)
    change_time_ns = stat.st_ctime_ns
    stamp = b"%d %d %d %d" % (stat.st_ino, stat.st_size, stat.st_mtime_ns, change_time_ns)
    return stamp + (os.urandom(8) if can_recur(change_time_ns) else b""), change_time_ns


def get_change_time(path: str, get_stat: StatFunction = stat_file) -> int:
    """Return the change time in nanoseconds of `path`, or of its nearest existing ancestor."""
    while True:
        try:
            return get_stat(path).st_ctime_ns
        except OSError:
            parent = os.path.dirname(path)
            if parent == path:
                raise
            path = parent


def can_recur(change_time_ns: int) -> bool:
    """Return whether a write now could get a timestamp that is not after `change_time_ns`."""
    if sys.platform == "linux":
        clock_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    else:
        clock_ns = time.time_ns() - _CLOCK_RESOLUTION_NS
    resolution_ns = 0 if change_time_ns % _NS_PER_SECOND else _COARSE_RESOLUTION_NS
    # A time that is further ahead is from a file server's clock, which cannot be waited for.
    return -2 * _CLOCK_RESOLUTION_NS < clock_ns - change_time_ns <= resolution_ns


def wait_for_later_timestamps(change_time_ns: int) -> None:
    """Wait until every write gets a timestamp after `change_time_ns`."""
    while can_recur(change_time_ns):
        time.sleep(_POLL_INTERVAL)


def iter_change_times(paths: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield `paths` and their descendants in breadth-first order, each with its change time."""
    yield from ((path, get_change_time(path)) for path in paths)
    pending_directories = deque(filter(os.path.isdir, paths))
    while pending_directories:
        try:
            with os.scandir(pending_directories.popleft()) as entries:
                for entry in entries:
                    yield entry.path, get_change_time(entry.path)
                    if entry.is_dir(follow_symlinks=False):
                        pending_directories.append(entry.path)
        except OSError:
            continue  # The directory was just removed, which updates its parent's change time.
