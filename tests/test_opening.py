"""`open`, `export`, `info` and `get` with a path, a remote store, or the link of an earlier run."""

import json
import subprocess

import numpy as np
import pytest
import tifffile

import napari_biotensor as bt
from napari_biotensor.local_server import get_local_server
from tests.support import images, servers

PIXELS = images.make_noise((2, 30, 40))


@pytest.fixture
def store_path(tmp_path):
    return images.write_ome_zarr(tmp_path / "data/a b.zarr", PIXELS, "zyx", scale=[2, 0.5, 0.5])


def test_path_opens_as_people_type_it(store_path, monkeypatch):
    monkeypatch.chdir(store_path.parent)
    for location in (store_path, f'"{store_path}/" ', store_path.as_uri(), store_path.name):
        np.testing.assert_array_equal(bt.open(location), PIXELS)
    with pytest.raises(bt.NotFoundError, match="no file or folder"):
        bt.open("missing.czi")


def test_image_is_chosen_by_name_or_index(tmp_path):
    np.savez(path := tmp_path / "a.npz", first=PIXELS, second=PIXELS + 1)
    for image in ("second", 1):
        np.testing.assert_array_equal(bt.open(path, image=image), PIXELS + 1)
    for image in (None, 2, "third"):
        with pytest.raises(bt.InvalidRequestError, match="'first', 'second'"):
            bt.open(path, image=image)


def test_commands_take_a_path(store_path, tmp_path):
    output = subprocess.check_output(servers.build_command("info", str(store_path), "--json"))
    assert json.loads(output)["physical_scale"] == [2, 0.5, 0.5]
    subprocess.check_call(servers.build_command("get", str(store_path), str(tmp_path / "b.tif")))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), PIXELS)
    # That command's server has exited.
    np.testing.assert_array_equal(bt.open(json.loads(output)["link"]), PIXELS)


def test_old_link_never_opens_another_image_at_its_path(tmp_path):
    np.save(path := tmp_path / "a.npy", PIXELS)
    link = get_local_server().find_image_link(path, None)
    get_local_server().get_client().upload(PIXELS > 9, "mask", labels_of=link.array_id)
    get_local_server().stop()
    np.save(path, images.make_noise((5, 6)))
    with pytest.raises(bt.NotFoundError):
        bt.open(str(link))


def test_remote_store_opens_by_its_address(store_path):
    with servers.serve_http(store_path.parent) as (address, _):
        url = f"{address}/a%20b.zarr"
        np.testing.assert_array_equal(bt.open(f"{url}/"), PIXELS)
        link = get_local_server().find_image_link(url, None)
        get_local_server().stop()
        np.testing.assert_array_equal(bt.open(str(link)), PIXELS)
        with pytest.raises(bt.ReadError, match="no Zarr array"):
            bt.open(f"{address}/missing.zarr")


def test_file_stays_readable_while_its_directory_is_added(tmp_path):
    (directory := tmp_path / "data").mkdir()
    for name in "abcz":
        np.save(directory / f"{name}.npy", PIXELS + ord(name))
    server = get_local_server()
    array_id = server.find_image_link(directory / "z.npy", None).array_id
    shapes = []
    served = server.serve_path(
        directory, lambda *_: shapes.append(server.get_client().describe(array_id).shape)
    )
    assert set(shapes) == {PIXELS.shape} and array_id in served.source_ids
    assert served.client.sources("z.npy")[0].url.endswith("data/z.npy")
