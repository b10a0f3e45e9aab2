"""The `get` and `put` commands."""

import subprocess

import numpy as np
import pytest
import tifffile

import napari_biotensor as bt
from tests.formats.helpers import ServedImage
from tests.support import images, reference, servers


@pytest.mark.parametrize("file_name", ["out.ome.tif", "OUT.ome.zarr"])
def test_get_preserves_calibration_and_position_and_never_overwrites(
    run_command, server, pixels, start_server, tmp_path, file_name
):
    output_path = tmp_path / file_name
    region = "Z=1, y=100:300,x=40:"
    run_command("get", server.get_link(), output_path, "--level", 1, "--region", region)
    output_server = start_server(output_path)
    image = ServedImage(output_server.client, output_server.get_array_id())
    expected = reference.downsample_area(pixels, (1, 1, 2, 2))[:, 1, 50:150, 20:]
    np.testing.assert_array_equal(np.squeeze(image.pixels), expected)
    assert image.pixel_sizes == {"z": 2, "y": 1, "x": 1}
    assert image.offsets == [0, 0, 2, 50.25, 20.25]
    assert [channel.name for channel in image.channels] == ["DNA", "Actin"]
    with pytest.raises(bt.InvalidRequestError, match="already exists"):
        run_command("get", server.get_link(), output_path)


def test_put_uploads_file_as_tensor_or_label_set(run_command, server, image_path, pixels, tmp_path):
    image_link = server.get_link()
    copy_link = run_command("put", image_path, server.url, "--name", "copy")
    np.testing.assert_array_equal(np.squeeze(bt.open(copy_link)), pixels)
    assert "0.5 µm" in run_command("info", copy_link)
    tifffile.imwrite(tmp_path / "mask.tif", pixels[0], photometric="minisblack")
    labels_link = run_command("put", tmp_path / "mask.tif", image_link, "--labels")
    assert labels_link.endswith("/@labels/mask")
    np.testing.assert_array_equal(np.squeeze(bt.open(labels_link)), pixels[0])


def test_control_characters_in_names_leave_an_exported_tiff_readable(server, image_path):
    channels = [bt.Channel("a\x01<&"), bt.Channel("b")]
    info = server.client.upload(np.ones((2, 8, 8), "u1"), "a", dim_labels="cyx", channels=channels)
    (source_id,) = server.client.add_source(
        bt.export(info.link, image_path.with_name("b.ome.tif"))
    ).added
    assert "a\ufffd<&" in str(server.client.describe(source_id, metadata=True).metadata)


def test_region_tolerates_quotes_and_spaces_but_never_joins_two_numbers(server, tmp_path):
    path = bt.export(
        server.get_link(), tmp_path / "a.ome.tif", region=' "c = 0, z=1 ,y=0 : 4, x=:5" '
    )
    assert tifffile.imread(path).shape == (4, 5)
    for region in ("y=0 4", "y=0:1 00", "0 4"):
        with pytest.raises(bt.InvalidRequestError, match="invalid item"):
            bt.export(server.get_link(), tmp_path / "b.ome.tif", region=region)


def test_put_keeps_the_features_of_labels_in_a_process_without_pandas(server, tmp_path):
    image = server.client.upload(np.ones((8, 8), "u1"), "a", dim_labels="yx")
    properties = [{"label-value": 1, "area": 64, "class": "nucleus"}]
    attributes = {"image-label": {"properties": properties}}
    path = images.write_ome_zarr(
        tmp_path / "cells.zarr", np.ones((8, 8), "u1"), "yx", attributes=attributes
    )
    subprocess.run(servers.build_command("put", path, image.link, "--labels"), check=True)
    features = server.client.features(f"{image.array_id}/@labels/cells")
    assert features.to_dict("records") == [{"index": 1, "area": 64, "class": "nucleus"}]


@pytest.mark.parametrize("value", [np.inf, 0.5], ids=["feature file", "properties"])
def test_features_survive_get_and_put(run_command, server, tmp_path, value):
    client, labels = server.client, np.ones((8, 8), "u1")
    image, features = client.upload(labels, "a"), {"index": [1], "ratio": [value]}
    info = client.upload(labels, "b", labels_of=image.array_id, features=features)
    path = run_command("get", info.link, tmp_path / "b.ome.zarr")
    run_command("put", path, f"{image.link}/@labels/c")
    assert client.features(f"{image.array_id}/@labels/c").to_dict("list") == features


def test_put_requires_the_choice_of_one_image(run_command, server, tmp_path):
    np.savez(path := tmp_path / "a.npz", first=np.ones((4, 4)), second=np.eye(4))
    with pytest.raises(bt.InvalidRequestError, match="--image must select one image"):
        run_command("put", path, server.url)
    link = run_command("put", path, server.url, "--image", "second")
    np.testing.assert_array_equal(bt.open(link), np.eye(4))
