"""Polling of the served roots, and adding paths at run time."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.server.helpers import PIXELS, write_tiff
from tests.support.servers import wait_until


@pytest.mark.usefixtures("short_scan_intervals")
def test_catalog_tracks_created_modified_and_deleted_file(start_server, tmp_path):
    client = start_server(tmp_path).client
    path = write_tiff(tmp_path / "new/deep/a.tif")
    (entry,) = wait_until(client.tensors)
    write_tiff(path, PIXELS[:2])
    wait_until(lambda: [tensor.shape for tensor in client.tensors()] == [(2, 600, 600)])
    np.testing.assert_array_equal(client.open(entry.array_id), PIXELS[:2])
    path.unlink()
    wait_until(lambda: not client.sources())


def test_adding_path_outside_roots_requires_allow_add(start_server, tmp_path):
    inside_path = write_tiff(tmp_path / "in/a.tif")
    outside_path = write_tiff(tmp_path / "out/b.tif")
    client = start_server(inside_path.parent).client
    assert client.add_source(inside_path).already_present
    with pytest.raises(bt.BiotensorError, match="--allow-add"):
        client.add_source(outside_path)
    assert start_server(inside_path.parent, allow_add=True).client.add_source(outside_path).added
