"""File system events for the served directories.

They only make a change appear sooner. Polling finds it too, because network mounts send no events.
"""

import logging
import os
import sys
from collections.abc import Collection
from threading import Event, Lock

from napari_biotensor.system.thread_pool import DaemonThreadPool

# Linux needs a subscription for each directory, even in a recursive watch, which would therefore
# enter every store. Other systems watch a tree with one subscription.
IS_RECURSIVE = sys.platform != "linux"
# Each subscription counts towards a limit that all of the user's programs share.
_MAX_DIRECTORIES = 16_384
# Up to this many added directories are watched separately, so that the others are not renewed.
_MAX_ADDED_DIRECTORIES = 512
_BATCH_INTERVAL_MS = 100

logger = logging.getLogger(__name__)


class FileEvents:
    """Collects the paths that change in a set of directories."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._changed_paths: set[str] = set()
        self._thread_pool = DaemonThreadPool("events")
        self._main_directories: set[str] = set()
        self._added_directories: set[str] = set()
        self._main_stop_event, self._added_stop_event = Event(), Event()

    def take_changed_paths(self) -> set[str]:
        """Return the paths that have changed since the last call."""
        with self._lock:
            paths, self._changed_paths = self._changed_paths, set()
        # A directory that is replaced loses its subscription.
        self._main_directories -= paths
        self._added_directories -= paths
        return paths

    def watch_directories(self, directories: Collection[str]) -> None:
        """Ensure that `directories` are watched."""
        shallowest = sorted(directories, key=len)[:_MAX_DIRECTORIES]
        added_directories = set(shallowest) - self._main_directories
        if added_directories == self._added_directories:
            return
        self._added_stop_event.set()
        if len(added_directories) > _MAX_ADDED_DIRECTORIES:
            self._main_stop_event.set()
            self._main_directories, added_directories = set(shallowest), set()
            self._main_stop_event = self._start_watch(self._main_directories)
        self._added_stop_event = self._start_watch(added_directories)
        self._added_directories = added_directories

    def close(self) -> None:
        self._main_stop_event.set()
        self._added_stop_event.set()
        self._thread_pool.shutdown()

    def _start_watch(self, directories: Collection[str]) -> Event:
        stop_event = Event()
        if directories:
            self._thread_pool.submit(self._collect_events, list(directories), stop_event)
        return stop_event

    def _collect_events(self, directories: list[str], stop_event: Event) -> None:
        import watchfiles

        def is_relevant(change: watchfiles.Change, path: str) -> bool:
            # A directory is modified with each of its entries, which have their own events.
            return change != watchfiles.Change.modified or not os.path.isdir(path)

        try:
            for changes in watchfiles.watch(
                *directories,
                watch_filter=is_relevant,
                debounce=_BATCH_INTERVAL_MS,
                step=_BATCH_INTERVAL_MS // 2,
                stop_event=stop_event,
                force_polling=False,
                recursive=IS_RECURSIVE,
                ignore_permission_denied=True,
            ):
                with self._lock:
                    self._changed_paths.update(path for _, path in changes)
        except (OSError, RuntimeError, UnicodeError) as error:
            logger.info("Changes are found only by polling: %s", error)
