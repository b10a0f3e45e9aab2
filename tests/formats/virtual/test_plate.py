"""A plate as one tensor, through a real server."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_biotensor as bt
from tests.support import images, official, servers

FIELD_SHAPES = {"A/1/0": (40, 50), "A/1/1": (40, 50), "A/10/1": (30, 50), "C/2/0": (40, 44)}
FIELDS = {
    name: images.make_noise((2, *shape), seed=seed) + 1
    for seed, (name, shape) in enumerate(FIELD_SHAPES.items())
}


def write_screen(directory):
    path = directory / "data/screen.zarr"
    levels = {name: [pixels, pixels[:, ::2, ::2]] for name, pixels in FIELDS.items()}
    images.write_plate(path, levels, "cyx", rows="ABC", columns=[1, 2, 10], scale=[1, 0.5, 0.5])
    labels = np.full((20, 22), 7, "u1")
    images.add_label_set(path / "C/2/0", "nuclei", labels, "yx", scale=[1, 1])
    return path


@pytest.fixture
def plate_path(tmp_path):
    return write_screen(tmp_path)


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    """A client for the tests that change neither the plate nor its stored work."""
    path = write_screen(tmp_path_factory.mktemp("plate"))
    with servers.run_server(path, state_directory=tmp_path_factory.mktemp("state")) as server:
        yield server.client


@pytest.fixture
def client(start_server, plate_path):
    return start_server(plate_path, writable=True).client


def describe_plate(client):
    return client.describe(client.sources("screen")[0].plate.array_id, metadata=True)


def test_every_field_is_in_its_well_and_keeps_its_id(client):
    info = describe_plate(client)
    layout = info.member_layout
    assert (layout.row_names, layout.column_names) == (("A", "B", "C"), ("1", "2", "10"))
    assert layout.members_by_well == {(0, 0): [0, 1], (0, 2): [2], (2, 1): [3]}
    assert layout.boxes[2][1] % layout.well_pitch[1] == layout.boxes[1][1] > 0
    # Work that is stored on a plate depends on these positions.
    assert layout.starts.tolist() == [[0, 0], [0, 64], [0, 352], [128, 144]]
    assert info.physical_scale[1:] == (0.5, 0.5)
    expected = np.zeros(info.shape, "u2")
    for name, (top, left, height, width) in zip(layout.names, layout.boxes, strict=True):
        expected[:, top : top + height, left : left + width] = FIELDS[name]
    assert_array_equal(client.open(info.array_id), expected)
    assert_array_equal(client.open(info.array_id, 1), expected[:, ::2, ::2])
    (source,) = client.sources("screen")
    assert [entry.array_id.partition("/")[2] for entry in source.images] == list(FIELDS)
    assert_array_equal(client.open(source.source_id), FIELDS["A/1/0"])


def test_label_set_at_half_the_resolution_covers_its_field(client):
    info = describe_plate(client)
    labels_id = f"{info.array_id}/@labels/nuclei"
    top, left, height, width = np.floor_divide(info.member_layout.boxes[3], 2)
    labels = np.asarray(client.open(labels_id))
    assert (labels[top : top + height, left : left + width] == 7).all()
    assert np.count_nonzero(labels) == height * width
    assert client.describe(labels_id).physical_scale == (1, 1)


def test_path_opens_the_plate_or_a_named_field(plate_path):
    assert bt.open(plate_path).sum().compute() == sum(pixels.sum() for pixels in FIELDS.values())
    assert_array_equal(bt.open(plate_path, image="C/2/0"), FIELDS["C/2/0"])


def test_plate_takes_labels_and_is_exported(client, tmp_path):
    info = describe_plate(client)
    labels = np.ones((1, 8, 8), "u1")
    upload = client.upload(labels, "mask", labels_of=info.array_id, corner=(0, 3, 4))
    assert client.open(upload.array_id)[0, 3:11, 4:12].sum().compute() == 64
    bt.export(info.link, tmp_path / "plate.ome.tif")
    assert_array_equal(bt.open(tmp_path / "plate.ome.tif").squeeze(), client.open(info.array_id))


def test_labels_that_were_uploaded_to_fields_appear_on_the_plate(client):
    info, (source,) = describe_plate(client), client.sources("screen")
    expected = np.zeros((1, *info.shape[1:]), "u4")
    for index, value in ((1, np.uint8(3)), (3, np.uint32(70_000))):
        top, left, height, width = info.member_layout.boxes[index]
        expected[:, top : top + height, left : left + width] = value
        labels = np.full((1, height, width), value)
        upload = client.upload(labels, "cells", labels_of=source.images[index].array_id)
    entry = client.sources("screen")[0].virtual_tensors[-1]
    assert (entry.array_id, entry.shape) == (f"{info.array_id}/@labels/cells", expected.shape)
    assert_array_equal(client.open(entry.array_id), expected)
    assert client.describe(entry.array_id).physical_scale[1:] == (0.5, 0.5)
    client.discard(upload.array_id)
    assert client.open(entry.array_id).max().compute() == 3


def test_plate_at_an_address_has_the_same_levels(client, plate_path):
    info = describe_plate(client)
    with servers.serve_http(plate_path.parent) as (address, _):
        for level in (0, 1):
            assert_array_equal(
                bt.open(f"{address}/screen.zarr", level), client.open(info.array_id, level)
            )


def test_official_client_reads_every_level(start_server, plate_path):
    server = start_server(plate_path)
    info = describe_plate(server.client)
    with official.create_official_client(server.url, servers.TOKEN) as client:
        for level, array in zip(info.pyramid, server.client.pyramid(info.array_id), strict=True):
            assert_array_equal(
                client.get_tensor(info.array_id, None, level.factors, level.method), array
            )


def test_field_with_another_pixel_size_is_named_and_left_out(plate_path, start_server):
    images.write_ome_zarr(plate_path / "A/1/0", FIELDS["A/1/0"], "cyx", scale=[1, 2, 2])
    info = describe_plate(start_server(plate_path).client)
    assert list(info.metadata["omitted_members"]) == ["A/1/0"]
    assert info.member_layout.names == tuple(FIELDS)[1:]


def test_rewritten_field_is_never_mixed_with_the_old_plate(client, plate_path):
    info = describe_plate(client)
    array = client.open(info.array_id)
    images.write_ome_zarr(plate_path / "C/2/0", FIELDS["A/1/0"], "cyx", scale=[1, 0.5, 0.5])
    with pytest.raises(bt.ContentChangedError):
        np.asarray(array)
    servers.wait_until(lambda: describe_plate(client).member_layout.boxes[3][2:] == (40, 50))
    top, left, _, _ = describe_plate(client).member_layout.boxes[3]
    assert_array_equal(
        client.open(info.array_id)[:, top : top + 40, left : left + 50], FIELDS["A/1/0"]
    )


@pytest.mark.parametrize("search", ["C2", "c02", "C/2", "screen c2"])
def test_search_finds_a_well_however_it_is_written(shared_client, search):
    assert [entry.name for entry in shared_client.tensors(search) if not entry.is_label_set] == [
        "screen.zarr/C/2/0"
    ]
