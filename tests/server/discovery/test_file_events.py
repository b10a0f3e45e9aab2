"""Changes are found through file system events alone, and through polling alone."""

import shutil
import time

import numpy as np
import pytest

from napari_biotensor.server.discovery import scanner, watcher
from napari_biotensor.server.discovery.file_events import FileEvents
from tests.server.helpers import PIXELS, write_tiff
from tests.support import images
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("short_scan_intervals")


@pytest.mark.parametrize("has_events", [True, False])
def test_added_moved_and_removed_files_are_found(start_server, tmp_path, monkeypatch, has_events):
    write_tiff(tmp_path / "d/a.tif")
    if has_events:
        monkeypatch.setattr(watcher.RootWatcher, "_poll_roots", lambda *_, **options: False)
    else:
        monkeypatch.setattr(FileEvents, "watch_directories", lambda *_: None)
    running = start_server(tmp_path)

    def wait_for_names(*expected):
        def list_names():
            return [
                source.url.removeprefix(f"{tmp_path.as_uri()}/")
                for source in running.client.sources()
            ]

        wait_until(lambda: list_names() == list(expected))

    def touch_until_watched(directory):
        """Wait until the server has a subscription for `directory`."""
        events = running.server.services.watcher._events
        wait_until(
            lambda: (
                not has_events
                or (
                    (directory / ".probe").touch()
                    or str(directory / ".probe") in events._changed_paths
                )
            )
        )

    touch_until_watched(tmp_path / "d")
    write_tiff(tmp_path / "d/b.tif")
    images.write_ome_zarr(tmp_path / "e/f/c.zarr", PIXELS, "zyx")
    wait_for_names("d/a.tif", "d/b.tif", "e/f/c.zarr")
    touch_until_watched(tmp_path / "e/f")
    (tmp_path / "d/a.tif").rename(tmp_path / "e/f/a.tif")
    wait_for_names("d/b.tif", "e/f/a.tif", "e/f/c.zarr")
    shutil.rmtree(tmp_path / "e")
    wait_for_names("d/b.tif")


def test_new_file_does_not_wait_for_a_long_poll(start_server, tmp_path, monkeypatch):
    for index in range(300):
        np.save(tmp_path / f"{index}.npy", np.ones((1, 1)))
    running = start_server(tmp_path)
    is_slow, poll_count = True, 0
    should_reindex = scanner._should_reindex

    def check_slowly(record, file_format, scan):
        nonlocal poll_count
        if scan.changed_paths is None and is_slow:
            poll_count += 1
            time.sleep(0.2)
        return should_reindex(record, file_format, scan)

    monkeypatch.setattr(scanner, "_should_reindex", check_slowly)
    wait_until(lambda: poll_count > 2)
    (tmp_path / "299.npy").rename(tmp_path / "moved.npy")
    write_tiff(tmp_path / "new.tif")
    wait_until(lambda: running.client.sources("new.tif"))
    assert poll_count < 300
    is_slow = False
    running.client.add_source(tmp_path)
    names = {source.name for source in running.client.sources()}
    assert names == {"moved.npy", "new.tif", *(f"{index}.npy" for index in range(299))}
