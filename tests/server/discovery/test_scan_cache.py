"""Reuse of source records across restarts."""

from unittest.mock import Mock

from napari_biotensor.formats import registry
from tests.server.helpers import list_tensor_names, write_tiff
from tests.support import servers


def test_restart_reads_no_headers_and_corrupt_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    path = write_tiff(tmp_path / "data/a.tif")
    open_dataset = Mock(wraps=registry.open_dataset)
    monkeypatch.setattr(registry, "open_dataset", open_dataset)

    def count_startup_reads():
        open_dataset.reset_mock()
        with servers.run_server(path.parent, state_directory=tmp_path / "state") as running:
            assert list_tensor_names(running.client) == ["a.tif"]
        return open_dataset.call_count

    assert [count_startup_reads(), count_startup_reads()] == [1, 0]
    for file in (tmp_path / "home/cache").rglob("*.*"):
        file.write_bytes(b"corrupt" * 999)
    assert [count_startup_reads(), count_startup_reads()] == [1, 0]
