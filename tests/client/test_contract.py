"""Client behavior on every supported server: the bundled one, and each upstream version."""

import dask.array as da
import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.context import get_default_context
from napari_biotensor.core import grid
from tests.support import images, official, reference, servers
from tests.support.servers import TOKEN
from tests.support.upstream import UpstreamServer

VOLUME = images.make_noise((2, 2, 9, 300, 330), ">u2")
SLIDE = images.make_noise((1101, 1303), "u1")
# Independent of level 0, so that a computed level differs from the stored one.
SLIDE_HALF = images.make_noise((550, 651), "u1", seed=1)
WIDE = images.make_noise((40, 4500), "u2")
UPSTREAM_OPTIONS = {
    "protocol 2": {"protocol": 2, "stubs": False, "tree": False},
    "protocol 2 with stubs": {"protocol": 2, "tree": False},
    "protocol 3": {},
}


@pytest.fixture(scope="module", params=["bundled", *UPSTREAM_OPTIONS])
def client(request, tmp_path_factory):
    if request.param == "bundled":
        directory = tmp_path_factory.mktemp("contract")
        scale = [60.0, 1.0, 0.3, 0.1, 0.1]
        chunks = (1, 1, 4, 200, 200)
        images.write_ome_zarr(directory / "volume", VOLUME, "tczyx", scale=scale, chunks=chunks)
        images.write_ome_zarr(directory / "slide", [SLIDE, SLIDE_HALF], "yx", chunks=(512, 512))
        images.write_ome_tiff(directory / "wide.ome.tif", WIDE, "YX")
        with servers.run_server(
            directory, state_directory=tmp_path_factory.mktemp("state"), writable=True
        ) as server:
            yield server.client
        return
    with UpstreamServer(token=TOKEN, **UPSTREAM_OPTIONS[request.param]) as server:
        calibration = {"scale": [60, 0, 0.3, 0.1, 0.1], "unit": ["s", "", "µm", "µm", "µm"]}
        server.add_tensor(
            "volume/Image:0", VOLUME, "TCZYX", chunk=(1, 2, 4, 128, 128), **calibration
        )
        levels = [((1, 1), SLIDE), ((2, 2), SLIDE_HALF)]
        server.add_tensor("slide", SLIDE, "yx", chunk=(256, 256), native=levels)
        server.add_tensor(
            "wide", WIDE, "YX", chunk=(40, 500), has_pyramid=False, describes_grid=False
        )
        yield bt.connect(server.url, TOKEN)


def find_array_id(client, name):
    return client.tensors(name)[0].array_id


def test_catalog_supports_search_and_sql_queries(client):
    (entry,) = client.tensors("VOLUME")
    assert (entry.shape, entry.dtype) == (VOLUME.shape, np.dtype("u2"))
    assert [label.lower() for label in entry.dim_labels] == list("tczyx")
    assert client.tensors("no' OR true --") == []
    assert client.query("SELECT count(*) AS n FROM sources").to_pylist() == [{"n": 4}]


def test_describe_returns_calibration_and_optional_residency(client):
    info = client.describe(find_array_id(client, "volume"))
    assert info.physical_scale == (60, 0, 0.3, 0.1, 0.1)
    assert info.physical_unit[1] == "" and info.physical_unit[2] in ("µm", "micrometer")
    assert (info.is_resident, info.upload_status, info.ttl_seconds) == (None, None, None)
    assert client.describe(info.array_id, residency=True).is_resident is True
    assert client.describe(info.array_id.partition("/")[0]).array_id == info.array_id


def test_uncalibrated_tensor_has_no_pixel_size(client):
    info = client.describe(find_array_id(client, "wide"))
    assert not any(info.physical_scale) and not any(info.physical_unit)


def test_numpy_and_dask_reads_return_native_byte_order(client):
    array = client.open(find_array_id(client, "volume"))
    assert isinstance(array, da.Array) and array.dtype.isnative
    key = np.s_[1, ::-1, 3:7, 100:290:3, -150:]
    for pixels in (np.asarray(array[key]), array[key].compute()):
        assert pixels.dtype.isnative
        np.testing.assert_array_equal(pixels, VOLUME[key])
    assert array.sum(dtype="u8").compute() == VOLUME.sum(dtype="u8")


def test_stored_level_is_read_unchanged_at_any_offset(client):
    full_level, half_level = client.pyramid(find_array_id(client, "slide"))
    np.testing.assert_array_equal(half_level[520:, 600:], SLIDE_HALF[520:, 600:])
    np.testing.assert_array_equal(half_level, SLIDE_HALF)
    np.testing.assert_array_equal(full_level, SLIDE)


def test_missing_levels_are_computed_and_labels_are_never_averaged(client):
    array_id = find_array_id(client, "wide")
    levels = client.describe(array_id).pyramid
    assert [level.factors[-1] for level in levels] == [1, 2, 4, 8]
    arrays = zip(
        levels, client.pyramid(array_id), client.pyramid(array_id, labels=True), strict=True
    )
    for level, image, labels in arrays:
        pixels = WIDE.reshape(image.shape[:-2] + WIDE.shape)
        np.testing.assert_array_equal(image, reference.downsample_area(pixels, level.factors))
        np.testing.assert_array_equal(labels, reference.downsample_nearest(pixels, level.factors))
    label_level = client.open(find_array_id(client, "slide"), 1, labels=True)
    np.testing.assert_array_equal(label_level, SLIDE[::2, ::2])


def test_uploaded_labels_round_trip_with_the_image_axes(client):
    labels = np.zeros((2, 9, 300, 330), "i4")
    labels[1, 3, 250:, 10:30] = 70_000
    info = client.upload(labels, "nuclei", labels_of=find_array_id(client, "volume"))
    assert (info.shape, info.dtype) == ((2, 1, 9, 300, 330), np.dtype("u4"))
    assert info.physical_scale[2:] == (0.3, 0.1, 0.1)
    assert info.upload_status.state == "READY"
    np.testing.assert_array_equal(client.open(info.array_id)[:, 0], labels)
    with pytest.raises(bt.UploadError, match="taken"):
        client.upload(labels + 1, "nuclei", labels_of=find_array_id(client, "volume"))
    client.discard(info.array_id)
    assert not client.tensors("nuclei")


def test_invalid_requests_raise_typed_errors(client):
    with pytest.raises(bt.NotFoundError):
        client.describe("nothing")
    with pytest.raises(bt.NotFoundError):
        client.describe(find_array_id(client, "slide") + "/nothing")
    with pytest.raises(bt.NotFoundError):
        client.discard(find_array_id(client, "slide"))
    with pytest.raises(bt.InvalidRequestError):
        client.query("DELETE FROM sources")
    with pytest.raises(bt.InvalidRequestError, match="level=5 is out of range"):
        client.open(find_array_id(client, "slide"), 5)
    with pytest.raises(bt.AuthenticationError) as exc_info:
        bt.connect(client.url, "wrong")
    assert exc_info.value.reason == "bad_token"


def test_modifying_a_result_does_not_modify_the_cache(client):
    get_default_context().chunk_cache.clear()
    array = client.open(find_array_id(client, "slide"))
    first_chunk = array[grid.make_full_box(array.chunksize)]
    for pixels in (np.asarray(first_chunk), first_chunk.compute()):
        pixels[...] = 0
    np.testing.assert_array_equal(array, SLIDE)


def test_official_client_reads_the_same_server(client):
    volume_id = find_array_id(client, "volume")
    slide_id = find_array_id(client, "slide")
    with official.create_official_client(client.url, TOKEN) as official_client:
        array_ids = official_client.query("SELECT unnest(tensors).array_id AS id FROM sources")[
            "id"
        ].to_pylist()
        assert {volume_id, slide_id} <= set(array_ids)
        assert tuple(official_client.get_descriptor(volume_id).shape) == VOLUME.shape
        assert official_client.get_physical_scale(volume_id)[0][2:] == [0.3, 0.1, 0.1]
        box = np.s_[1:2, 0:2, 3:8, 210:300, 207:330]
        np.testing.assert_array_equal(
            official_client.get_tensor(volume_id, box).compute(), VOLUME[box]
        )
        for method in ("nearest", "area"):
            scaled = official_client.get_tensor(volume_id, box, (1, 1, 1, 2, 3), method).compute()
            expected = reference.downsample_reference(VOLUME, (1, 1, 1, 2, 3), method)
            np.testing.assert_array_equal(scaled, expected[1:2, :, 3:8, 105:, 69:])
        stored_level = official_client.get_descriptor(slide_id).pyramid[1]
        assert stored_level.native
        level_array = official_client.get_tensor(
            slide_id, None, list(stored_level.scale_hint), stored_level.reduction_method
        )
        np.testing.assert_array_equal(level_array.compute(), SLIDE_HALF)
