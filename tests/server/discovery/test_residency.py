"""Cloud placeholders and remote stores."""

import os
import sys

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.formats import registry
from napari_biotensor.server.discovery import residency
from tests.server.helpers import PIXELS, write_tiff
from tests.support import images, servers


@pytest.mark.skipif(sys.platform != "linux", reason="simulates a Linux cloud placeholder")
def test_placeholder_is_not_opened_until_resolved(start_server, tmp_path, monkeypatch):
    path = tmp_path / "cloud.tif"
    with open(path, "wb") as file:
        file.truncate(10**6)
    if os.stat(path).st_blocks:
        pytest.skip("the file system does not support sparse files")
    assert residency.is_resident([str(path)]), "a sparse local file is not a placeholder"
    monkeypatch.setattr(residency, "_get_mount_type", lambda path: "fuse.rclone")
    opened_paths = []
    open_dataset = registry.open_dataset

    def download_and_open(file_format, dataset_path, *args):
        if not opened_paths:
            write_tiff(path)
        opened_paths.append(dataset_path)
        return open_dataset(file_format, dataset_path, *args)

    monkeypatch.setattr(registry, "open_dataset", download_and_open)
    client = start_server(tmp_path).client
    (source,) = client.sources()
    with pytest.raises(bt.UnresolvedError):
        client.describe(source.source_id)
    assert (source.unresolved_reason, opened_paths) == ("needs_recall", [])
    (tensor,) = client.resolve(source.source_id).tensors
    assert client.describe(tensor.array_id, residency=True).is_resident
    np.testing.assert_array_equal(client.open(tensor.array_id), PIXELS)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_remote_store_is_served_and_not_resident(tmp_path, scheme):
    images.write_ome_zarr(tmp_path / "bucket/a.zarr", PIXELS, "zyx", scale=[2, 1, 1])
    environment = os.environ | {
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "key",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with servers.serve_http(tmp_path) as (url, request_headers):
        if scheme == "s3":
            arguments = ["s3://bucket/a.zarr", "--s3-endpoint", url, "--s3-region", "us-east-1"]
        else:
            arguments = [f"{url}/bucket/a.zarr"]
        with servers.ServerProcess(
            *arguments, "--state-dir", tmp_path / "state", env=environment
        ) as server:
            client = bt.connect(server.url)
            info = client.describe(client.tensors()[0].array_id, residency=True)
            assert (info.is_resident, info.physical_scale) == (False, (2, 1, 1))
            np.testing.assert_array_equal(client.open(info.array_id), PIXELS)
    assert request_headers
    assert not any("Authorization" in headers for headers in request_headers)
