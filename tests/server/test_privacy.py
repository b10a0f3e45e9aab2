"""Stored work and the credentials of remote stores do not reach other people."""

import os
import subprocess

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.server.discovery.roots import ServedRoot
from napari_biotensor.system.directories import get_data_directory
from tests.support import images, servers


@pytest.mark.parametrize("relative_path", ["", "personal/uploads", "Offline copies"])
def test_data_directory_cannot_be_shared(relative_path):
    (path := get_data_directory() / relative_path).mkdir(parents=True, exist_ok=True)
    command = servers.build_command("serve", path, "--port", 0)
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1 and "never shared" in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_state_in_a_public_directory_is_private(start_server, tmp_path):
    (tmp_path / "uploads").mkdir(mode=0o755)
    client = start_server(state_directory=tmp_path, writable=True).client
    info = client.upload(np.ones((8, 8), "u1"), "a")
    client.put_rois(info.array_id, [bt.Roi({"point": {"x": 1, "y": 1}})])
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}


@pytest.mark.parametrize("template", ["http://alice:SECRET@{}", "http://{}?sig=SECRET&x=SECRET"])
def test_errors_of_a_remote_store_omit_its_credentials(start_server, tmp_path, template, caplog):
    store = images.write_ome_zarr(tmp_path / "a.zarr", images.make_noise((8, 8)), "yx")
    (store / "0/0.0").write_bytes(b"damaged")
    (tmp_path / "invalid.zarr").mkdir()
    (tmp_path / "invalid.zarr/zarr.json").write_text("{")
    with servers.serve_http(tmp_path) as (url, _):
        host = url.removeprefix("http://")
        names = ("a.zarr", "invalid.zarr", "missing.zarr")
        client = start_server(*(template.format(f"{host}/{name}") for name in names)).client
        messages = [source.error for source in client.sources() if source.error]
        with pytest.raises(bt.ReadError) as error:
            np.asarray(client.open(client.tensors()[0].array_id))
        catalog = client.query("FROM sources").to_pylist()
    assert len(messages) == 2
    assert "SECRET" not in repr([messages, error.value, catalog, caplog.text])


@pytest.mark.skipif(os.name == "nt", reason="creating a link needs a privilege on Windows")
def test_data_directory_is_private_under_any_spelling(tmp_path, monkeypatch):
    """macOS keeps the case that a path was typed in. An unresolved link stands in for that."""
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "User"))
    (tmp_path / "User/data/personal").mkdir(parents=True)
    (tmp_path / "alias").symlink_to(tmp_path / "User")
    root = ServedRoot(str(tmp_path / "alias"), "file:///alias")
    paths = ("data/personal/a.zarr", "DATA/personal/a.zarr", "images/a.zarr")
    assert [root.contains_path(f"{root.location}/{path}") for path in paths] == [False, False, True]
    assert not ServedRoot(str(tmp_path / "alias/data/personal"), "").private_directories
