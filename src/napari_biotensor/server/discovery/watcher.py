"""The set of served roots, and the thread that scans them for changes."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import filterfalse
from threading import Event, Lock
from typing import Any, NamedTuple

from napari_biotensor.errors import InvalidRequestError, NotFoundError, ServerUnavailableError
from napari_biotensor.formats import registry
from napari_biotensor.protocol import source_urls
from napari_biotensor.protocol.locations import get_location_name
from napari_biotensor.protocol.series.pattern import is_series_path, location_exists, parse_pattern
from napari_biotensor.server.discovery.added_roots import load_added_roots, save_added_roots
from napari_biotensor.server.discovery.file_events import IS_RECURSIVE, FileEvents
from napari_biotensor.server.discovery.isolation import IsolatedIndexer
from napari_biotensor.server.discovery.remembered_series import RememberedSeries
from napari_biotensor.server.discovery.roots import ServedRoot, format_path, is_inside
from napari_biotensor.server.discovery.scan_cache import ScanCache
from napari_biotensor.server.discovery.scanner import RootScanner, Scan, ScanResults, run_scan
from napari_biotensor.server.discovery.source_registry import RegisteredSource, SourceRegistry
from napari_biotensor.server.settings import ServerSettings
from napari_biotensor.system.thread_pool import DaemonThreadPool, run_in_background

_TICK_INTERVAL = 0.5
_FULL_SCAN_INTERVAL = 2.0
_CHECK_INTERVAL = 1.0
_SCAN_TIMEOUT = 4.0
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 1.0, 60.0
# A scan that detects no change is repeated after this multiple of its duration, which bounds the
# cost of polling a large directory tree.
_BACKOFF_FACTOR = 50

logger = logging.getLogger(__name__)


class WatcherTasks(NamedTuple):
    """The work of other services that runs in the watcher's thread."""

    # Runs before `first_scan_done` is set.
    on_first_scan: Callable[[], None]
    preload_readers: Callable[[], None]
    on_tick: Callable[[], None]
    scan_versions: Callable[[], None]


class RootWatcher:
    """Runs a `RootScanner` for each root, after file system events and periodically."""

    def __init__(
        self,
        settings: ServerSettings,
        sources: SourceRegistry,
        indexer: IsolatedIndexer,
        scan_cache: ScanCache,
    ) -> None:
        self.first_scan_done = Event()
        self.first_scan_ended_at: float | None = None
        self._sources = sources
        self._create_scanner = partial(
            RootScanner,
            sources=sources,
            indexer=indexer,
            scan_cache=scan_cache,
            state_directory=os.path.realpath(settings.state_directory),
        )
        self._events = FileEvents()
        self._move_scan_pool = DaemonThreadPool("move-scan", max_workers=1)
        self._move_scan: Future[None] | None = None
        self._next_event_time = 0.0
        self._adding_scans: set[Future[None]] = set()
        self._lock = Lock()
        self._stop_event = Event()
        self._scanners: list[RootScanner] = []
        self._added_roots_file = settings.added_roots_file
        self._remembered_series = RememberedSeries(settings.state_directory)
        roots = map(ServedRoot.from_location, settings.locations)
        for root in sorted(roots, key=lambda root: len(root.location)):
            if not root.is_remote:
                _check_path_servable(root.location)
            if root.is_series or self._find_scanner(root.location) is None:
                self._set_scanners([*self._scanners, self._create_scanner(root)])
        if self._added_roots_file:
            restored_roots = load_added_roots(self._added_roots_file)
            self._set_scanners([*self._scanners, *map(self._create_scanner, restored_roots)])
        self._add_remembered_series()
        self._thread_pool = DaemonThreadPool("watcher", max_workers=1)

    def start(self, tasks: WatcherTasks) -> None:
        self._thread_pool.submit(self._run_polling_loop, tasks)

    def stop(self) -> None:
        self._stop_event.set()
        self._move_scan_pool.shutdown(cancel_futures=True)
        self._thread_pool.shutdown()
        self._events.close()

    def wait_until_scanned(self) -> None:
        """Return once every root has been scanned, so that a source that is absent is gone."""
        has_scanned = self.first_scan_done.wait(_SCAN_TIMEOUT)
        if not has_scanned or wait(list(self._adding_scans), _SCAN_TIMEOUT).not_done:
            raise make_scanning_error()

    def find_moved_files(self) -> None:
        """Return after a scan that has started since this call."""
        with self._lock:
            future = self._move_scan
            if future is None or future.running() or future.done():
                future = self._move_scan = self._move_scan_pool.submit(self._scan_local_roots)
        if wait([future], _SCAN_TIMEOUT).not_done:
            raise make_scanning_error()

    def add_path(self, path: str, *, allow_new_root: bool) -> ScanResults:
        """Scan `path` now, and yield its sources. Add it as a root if no root contains it."""
        if "://" in path:  # The URL is not quoted, because it can hold credentials.
            raise InvalidRequestError(
                "path must be an absolute path on the server's machine; got a URL.", "bad_path"
            )
        if not os.path.isabs(path):
            raise InvalidRequestError(
                f"path must be an absolute path on the server's machine; got {path!r}.", "bad_path"
            )
        path = os.path.realpath(path)
        if is_series_path(path):
            yield from self._add_series(path, is_allowed=allow_new_root)
            return
        with self._lock:
            scanner = self._find_scanner(path)
            if scanner is None and not allow_new_root:
                raise InvalidRequestError(
                    "Paths outside the served folders can be added only on the server's own "
                    "machine, and only if it was started with --allow-add.",
                    "add_not_allowed",
                )
            _check_path_servable(path)
            is_new_root = scanner is None
            scanner, nested_paths = (scanner, []) if scanner else self._add_root(path)
        try:
            for change, source in self._scan_added_path(scanner, path):
                # The polling thread can scan a new root first.
                yield "added" if is_new_root and change == "unchanged" else change, source
        finally:
            for nested_path in filterfalse(scanner.has_source, nested_paths):
                self._sources.remove_path(nested_path)

    def _add_series(self, path: str, *, is_allowed: bool) -> ScanResults:
        """Give the series its own scanner, so that it does not wait for its files' headers."""
        if not is_allowed:
            raise InvalidRequestError(
                "A series can be added only on the server's own machine, and only if it was "
                "started with --allow-add.",
                "add_not_allowed",
            )
        _check_path_servable(path)
        with self._lock:
            scanner = self._add_series_root(path)
        for change, source in list(self._scan_added_path(scanner, path)):
            if source.record.unresolved_reason is None:
                self._remembered_series.add_path(path)
            elif path not in self._remembered_series.list_paths():  # The pattern may be mistyped.
                self.remove_root(scanner.root.url)
            yield change, source

    def _add_series_root(self, path: str) -> RootScanner:
        parent = self._find_scanner(path)
        if parent and parent.root.location == path:
            return parent
        urls = {scanner.root.url for scanner in self._scanners}
        url = parent.root.get_source_url(path) if parent else _make_unique_url(path, urls)
        scanner = self._create_scanner(ServedRoot(path, url))
        scanner.adopted_paths = {path}
        self._set_scanners([*self._scanners, scanner])
        self._save_added_roots()
        return scanner

    def _add_remembered_series(self) -> None:
        for path in self._remembered_series.list_paths():
            if self._find_scanner(path) and is_series_path(path) and location_exists(path):
                self._add_series_root(path)

    def add_store(self, url: str) -> ScanResults:
        """Add the remote store at `url` as a root, and yield its source."""
        with self._lock:
            scanners = (scanner for scanner in self._scanners if scanner.root.location == url)
            scanner = next(scanners, None) or self._add_root(url)[0]
        yield from self._scan_added_path(scanner, url)

    def _scan_added_path(self, scanner: RootScanner, path: str) -> ScanResults:
        scan = Scan(is_full=True, index_immediately=True)
        completion: Future[None] = Future()
        self._adding_scans.add(completion)
        try:
            for change, source in run_scan(scan, [scanner], self._sources):
                record = source.record
                if (
                    is_inside(record.path, path)
                    or path in record.members
                    or is_inside(path, record.path)
                ):
                    yield change, source
        finally:
            self._adding_scans.remove(completion)
            completion.set_result(None)
        self._sources.sample_adopted_images()

    def remove_root(self, url: str) -> list[RegisteredSource]:
        """Stop serving the added root or the series with this URL, and return its sources."""
        with self._lock:
            for scanner in self._scanners:
                root = scanner.root
                if (root.is_runtime_added or root.is_series) and root.url == url.rstrip("/"):
                    if root.is_series:
                        self._remembered_series.remove_path(root.location)
                    # The series in a directory go with it.
                    removed = [
                        s
                        for s in self._scanners
                        if s is scanner
                        or (s.root.is_series and root.contains_path(s.root.location))
                    ]
                    self._set_scanners([other for other in self._scanners if other not in removed])
                    self._save_added_roots()
                    paths = [path for other in removed for path in other.close()]
                    return list(filter(None, map(self._sources.remove_path, paths)))
        raise NotFoundError(
            "Only a root that was added at run time can be removed: pass its dnd:// URL.",
            "unknown_root",
        )

    def _add_root(self, path: str) -> tuple[RootScanner, list[str]]:
        """Add `path` as a root, replacing the added roots that it contains.

        Also return the paths of their sources, which stay readable during the new root's scan.
        """
        nested_scanners = [
            scanner
            for scanner in self._scanners
            if scanner.root.is_runtime_added
            and not scanner.root.is_remote
            and ServedRoot(path, "").contains_path(scanner.root.location)
        ]
        retained_scanners = [
            scanner for scanner in self._scanners if scanner not in nested_scanners
        ]
        nested_paths = [path for scanner in nested_scanners for path in scanner.close()]
        url = _make_unique_url(path, {scanner.root.url for scanner in retained_scanners})
        new_scanner = self._create_scanner(ServedRoot(path, url))
        new_scanner.adopted_paths = set(nested_paths)
        self._set_scanners([*retained_scanners, new_scanner])
        self._save_added_roots()
        self._add_remembered_series()
        return new_scanner, [path for path in nested_paths if not is_series_path(path)]

    def _save_added_roots(self) -> None:
        if self._added_roots_file:
            save_added_roots(self._added_roots_file, self._sources.roots)

    def _find_scanner(self, path: str) -> RootScanner | None:
        """Return the scanner of the innermost root that contains `path`."""
        matches = [scanner for scanner in self._scanners if scanner.root.contains_path(path)]
        return max(matches, key=lambda scanner: len(scanner.root.location), default=None)

    def _set_scanners(self, scanners: list[RootScanner]) -> None:
        self._scanners = scanners
        self._sources.roots = tuple(scanner.root for scanner in scanners)

    def _run_polling_loop(self, tasks: WatcherTasks) -> None:
        # An unresponsive host must not delay the local sources.
        remote_scans = [
            run_in_background(partial(self._scan_remote_root, scanner, _MIN_RETRY_DELAY))
            for scanner in self._scanners
            if scanner.root.is_remote
        ]
        _run_and_log_errors(partial(self._scan_local_roots, is_full=True, index_immediately=True))
        wait(remote_scans)
        _run_and_log_errors(self._sources.sample_adopted_images)
        _run_and_log_errors(tasks.on_first_scan)
        self.first_scan_ended_at = time.time()
        self.first_scan_done.set()
        # Delayed by one tick, because a client is waiting for the first listing.
        if not self._stop_event.wait(_TICK_INTERVAL):
            for first_task in (tasks.on_tick, self._update_watches, tasks.preload_readers):
                _run_and_log_errors(first_task)
        min_intervals: dict[Callable[[], bool | None], float] = {
            partial(self._poll_roots, is_full=False): _TICK_INTERVAL,
            partial(self._poll_roots, is_full=True): _FULL_SCAN_INTERVAL,
            self._update_watches: _TICK_INTERVAL,
            tasks.scan_versions: _CHECK_INTERVAL,
            self._sources.verify_samples: _CHECK_INTERVAL,
        }
        due_times = {task: time.monotonic() + interval for task, interval in min_intervals.items()}
        while not self._stop_event.wait(_TICK_INTERVAL):
            _run_and_log_errors(self._scan_changed_paths)
            _run_and_log_errors(tasks.on_tick)
            for task, min_interval in min_intervals.items():
                if time.monotonic() >= due_times[task]:
                    start_time = time.monotonic()
                    has_changes = _run_and_log_errors(task)
                    end_time = time.monotonic()
                    backoff = 0 if has_changes else (end_time - start_time) * _BACKOFF_FACTOR
                    due_times[task] = end_time + max(min_interval, backoff)

    def _scan_changed_paths(self) -> None:
        self._next_event_time = time.monotonic() + _TICK_INTERVAL
        self._scan_local_roots(changed_paths=self._events.take_changed_paths())

    def _poll_roots(self, *, is_full: bool) -> bool:
        """Return whether any source has changed. Events do not wait for the end of a long poll."""
        has_changes = False
        for change, _ in run_scan(Scan(is_full), self._list_local_scanners(), self._sources):
            has_changes |= change != "unchanged"
            if self._stop_event.is_set():
                break
            if time.monotonic() > self._next_event_time:
                self._scan_changed_paths()
        return has_changes

    def _list_local_scanners(self) -> list[RootScanner]:
        return [scanner for scanner in self._scanners if not scanner.root.is_remote]

    def _scan_local_roots(self, **options: Any) -> None:
        self._run_scan(Scan(**options), self._list_local_scanners())

    def _scan_remote_root(self, scanner: RootScanner, retry_delay: float) -> None:
        """Index a remote store. If that fails, try again in the background after `retry_delay`."""
        scan = Scan(is_full=True, index_immediately=True)
        _run_and_log_errors(partial(self._run_scan, scan, [scanner]))
        source = self._sources.get_source_at(scanner.root.location)

        def retry_scan() -> None:
            if not self._stop_event.wait(retry_delay):
                self._scan_remote_root(scanner, min(2 * retry_delay, _MAX_RETRY_DELAY))

        if source is None or source.record.unresolved_reason:
            run_in_background(retry_scan)

    def _run_scan(self, scan: Scan, scanners: Sequence[RootScanner]) -> None:
        for _ in run_scan(scan, scanners, self._sources):
            if self._stop_event.is_set():
                break

    def _update_watches(self) -> None:
        directories = []
        for scanner in self._scanners:
            walked_directories = scanner.walker.list_directories()
            directories += walked_directories[:1] if IS_RECURSIVE else walked_directories
        self._events.watch_directories(directories)


def make_scanning_error() -> ServerUnavailableError:
    return ServerUnavailableError(
        "The server is still scanning its folders: try again in a moment.", "scanning"
    )


def _run_and_log_errors(function: Callable[[], bool | None]) -> bool:
    """Return the result of `function` as a bool, or False if it raises."""
    try:
        return bool(function())
    except ServerUnavailableError:  # The workers have been stopped.
        return False
    except Exception:  # No error in one scan may end the polling thread.
        logger.exception("Polling for changed files failed")
        return False


def _make_unique_url(path: str, existing_urls: set[str]) -> str:
    """Return a `dnd://` URL for `path`, with a numeric suffix if its name is in use."""
    base_url = source_urls.ADDED_ROOT_PREFIX + format_path(
        get_location_name(path).strip("/") or "root"
    )
    url = base_url
    suffix = 1
    while url in existing_urls:
        suffix += 1
        url = f"{base_url} ({suffix})"
    return url


def _check_path_servable(path: str) -> None:
    if is_series_path(path) and os.path.isdir(os.path.dirname(path)):
        parse_pattern(os.path.basename(path))
    elif not os.path.exists(path):
        raise NotFoundError(f"There is no file or folder at {format_path(path)}.", "unknown_path")
    if os.path.isfile(path) and registry.detect_file_format(path) is None:
        name = format_path(os.path.basename(path))
        raise InvalidRequestError(
            f"{name} is not in a format that can be served.", "unknown_format"
        )
