"""The state directories of personal and shared server processes."""

import napari_biotensor as bt
from tests.server.helpers import list_tensor_names
from tests.support import images, servers


def test_shared_server_does_not_expose_personal_data(plane, tmp_path, monkeypatch):
    directory, pixels = plane
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    with bt.serve(directory) as personal_server:
        client = bt.connect(personal_server.url)
        client.upload(pixels, "private", labels_of=client.tensors()[0].array_id)
    images.write_ome_zarr(tmp_path / "home/data/Offline copies/copy.ome.zarr", pixels, "yx")
    # The served root contains the data directory, as when a user serves their home directory.
    with servers.ServerProcess(tmp_path, "--writable") as shared_server:
        assert list_tensor_names(bt.connect(shared_server.url)) == ["plane.zarr"]
