"""On-demand opening of registered sources."""

import pytest

import napari_biotensor as bt
from napari_biotensor.formats import registry
from napari_biotensor.server.discovery import residency
from tests.server.helpers import write_tiff


def test_describe_does_not_download_file_that_became_placeholder(
    start_server, tmp_path, monkeypatch
):
    running = start_server(write_tiff(tmp_path / "a.tif"))
    array_id = running.get_array_id()
    monkeypatch.setattr(residency, "is_placeholder", lambda path, stat: True)
    monkeypatch.delattr(registry, "open_dataset")
    with pytest.raises(bt.UnresolvedError):
        running.client.describe(array_id, residency=True)
