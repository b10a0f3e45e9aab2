"""Cache keys and dask blocks of `LevelReader`."""

import numpy as np
import pytest
import zarr

import napari_biotensor as bt
from napari_biotensor.client.chunks import fetcher
from tests.support.images import make_noise, write_ome_zarr
from tests.support.servers import serve_http


def test_arrays_without_a_content_version_do_not_share_cached_chunks(upstream):
    original_pixels = make_noise((5, 11, 13))
    for pixels in (original_pixels, original_pixels + 1):
        link = upstream.add_tensor("v", pixels, "zyx", version=None)
        np.testing.assert_array_equal(bt.open(link), pixels)


def test_dask_fetches_only_selected_chunks_in_few_streams(start_server, tmp_path, monkeypatch):
    pixels = make_noise((4096, 4096), "u1")
    server = start_server(write_ome_zarr(tmp_path / "a", pixels, "yx", chunks=(512, 512)))
    chunk_streamer = server.server.services.chunks
    original_stream_runs = chunk_streamer.stream_runs
    indices_by_stream = []

    def record_stream(request, *arguments):
        indices_by_stream.append(request.indices)
        return original_stream_runs(request, *arguments)

    monkeypatch.setattr(chunk_streamer, "stream_runs", record_stream)
    assert bt.open(server.get_link())[512:].sum().compute() == pixels[512:].sum()
    fetched_indices = sorted(index for indices in indices_by_stream for index in indices)
    assert len(indices_by_stream) <= 12
    assert fetched_indices == [(y, x) for y in range(1, 8) for x in range(8)]


@pytest.fixture(scope="module")
def large_planes(tmp_path_factory):
    """A store whose planes have several dask blocks, and its pixels."""
    pixels, path = make_noise((3, 2100, 3100)), tmp_path_factory.mktemp("planes") / "a"
    return write_ome_zarr(path, pixels, "zyx", chunks=(1, 512, 512)), pixels


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, ::3, 700:], np.s_[::-1, ::-1, ::1500]])
def test_dask_blocks_merge_chunks_within_one_plane(start_server, large_planes, key):
    store, pixels = large_planes
    array = bt.open(start_server(store).get_link())
    assert array.chunksize == (1, 1024, 2048)
    np.testing.assert_array_equal(array[key].compute(), pixels[key])


def test_chunk_that_changed_at_an_address_is_not_mixed_into_an_open_array(
    start_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(fetcher, "_MAX_VOLATILE_AGE", 0)
    store = write_ome_zarr(tmp_path / "a.zarr", make_noise((8, 8)), "yx")
    with serve_http(tmp_path) as (address, _):
        array = bt.open(start_server(f"{address}/a.zarr").get_link())
        np.testing.assert_array_equal(array, make_noise((8, 8)))
        zarr.open_array(store / "0")[:] = 1
        with pytest.raises(bt.ContentChangedError):
            np.asarray(array)
