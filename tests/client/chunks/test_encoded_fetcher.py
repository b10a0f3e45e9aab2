"""Encoded chunks equal those of the base protocol, and move fewer bytes."""

import imagecodecs
import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_biotensor as bt
from napari_biotensor.client.chunks.disk_cache import open_disk_cache
from napari_biotensor.client.context import get_default_context
from napari_biotensor.protocol.chunks.compression import CompressionLevel, compress_pixels
from napari_biotensor.server.chunks import encoder
from tests.formats import cases
from tests.support import images, servers
from tests.support.official import create_official_client

VOLUME = images.make_texture((3, 530, 624), "u1")
ZARR_OPTIONS = {
    "lz4": {"zarr_format": 2, "compressors": numcodecs.Blosc("lz4"), "chunks": (1, 100, 90)},
    "zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "dtype": ">i4", "fill_value": 7},
    "gzip": {"compressors": zarr.codecs.GzipCodec(), "chunks": (2, 33, 624), "dtype": "f4"},
    "zstd": {"chunks": (1, 1024, 1024), "dtype": "u2"},
    "plain": {"compressors": None},
    "fortran": {"zarr_format": 2, "order": "F"},
}
TIFF_OPTIONS = {
    "jpeg-tiles": {"compression": "jpeg", "tile": (48, 80)},
    "jpeg-strips": {"compression": "jpeg", "rowsperstrip": 64},
    "jpeg2000": {"compression": "jpeg2000", "tile": (256, 256), "compressionargs": {"level": 40}},
    "deflate-strips": {"compression": "zlib", "rowsperstrip": 37, "byteorder": ">"},
    "zstd-tiles": {"compression": "zstd", "tile": (16, 16)},
    "predictor": {"compression": "zlib", "predictor": True},
    "lzw": {"compression": "lzw"},
}


def write_files(directory):
    for name, options in ZARR_OPTIONS.items():
        defaults = {"shape": VOLUME.shape, "dtype": "u1", "chunks": (1, 256, 300)}
        array = zarr.create_array(directory / f"{name}.zarr", **defaults | options)
        array[:, :400] = VOLUME[:, :400]  # The other chunks are missing.
    for name, options in TIFF_OPTIONS.items():
        gray = VOLUME if name.startswith("jpeg") else VOLUME.astype("u2") * 200
        tifffile.imwrite(directory / f"{name}.tif", gray, photometric="minisblack", **options)
        tifffile.imwrite(directory / f"{name}-rgb.tif", cases.to_rgb(VOLUME), **options)
    cases.write_svs(directory / "a.svs", VOLUME)
    cases.write_ndpi(directory / "a.ndpi", VOLUME)
    cases.write_czi(directory / "a.czi", VOLUME)


@pytest.fixture(scope="module")
def plain_pixels(tmp_path_factory):
    """The URL of a server of many encodings, and each tensor as the official client reads it."""
    directory = tmp_path_factory.mktemp("encodings")
    write_files(directory)
    state_directory = tmp_path_factory.mktemp("state")
    with (
        servers.run_server(directory, state_directory=state_directory, token=None) as running,
        create_official_client(running.url) as client,
    ):
        array_ids = [entry.array_id for entry in running.client.tensors()]
        assert len(array_ids) >= len(list(directory.iterdir()))
        yield running.url, {i: np.asarray(client.get_tensor(i)) for i in array_ids}


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    """A function that empties the chunk caches in memory and on disk."""
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))

    def clear_caches():
        get_default_context().chunk_cache.clear()
        open_disk_cache().clear()

    return clear_caches


@pytest.fixture(params=CompressionLevel)
def encoding_client(request, plain_pixels, empty_caches, monkeypatch):
    """A client to which the server of `plain_pixels` sends one level of compression."""
    monkeypatch.setattr(encoder, "choose_compression_level", lambda _: request.param)
    return bt.connect(plain_pixels[0])


def test_every_encoding_equals_the_base_protocol(encoding_client, plain_pixels, empty_caches):
    for array_id, expected in plain_pixels[1].items():
        empty_caches()
        np.testing.assert_array_equal(encoding_client.open(array_id), expected, array_id)
        get_default_context().chunk_cache.clear()
        from_disk = encoding_client.open(array_id)
        np.testing.assert_array_equal(from_disk, expected, f"{array_id} from disk")


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_region_of_every_encoding_equals_the_base_protocol(
    encoding_client, plain_pixels, empty_caches, seed
):
    rng = np.random.default_rng(seed)
    empty_caches()
    for array_id, expected in plain_pixels[1].items():
        starts = rng.integers(0, expected.shape)
        stops = rng.integers(starts, expected.shape) + 1
        region = tuple(map(slice, starts, stops, rng.choice([1, 1, 3], expected.ndim)))
        actual = encoding_client.open(array_id)[region]
        np.testing.assert_array_equal(actual, expected[region], array_id)


@pytest.fixture
def jpeg_slide(tmp_path):
    path = tmp_path / "slide.tif"
    pixels = images.make_texture((1024, 1024, 3), "u1")
    tifffile.imwrite(path, pixels, compression="jpeg", tile=(128, 128))
    return path


def test_jpeg_tiles_are_sent_as_stored(start_remote_server, jpeg_slide):
    proxy, client = start_remote_server(jpeg_slide)
    array = client.open(client.tensors()[0].array_id)
    proxy.take_byte_counts()
    np.testing.assert_array_equal(array, tifffile.imread(jpeg_slide))
    assert proxy.take_byte_counts()[0] < 1.1 * jpeg_slide.stat().st_size


def test_server_decodes_if_its_jpeg_library_differs(start_remote_server, jpeg_slide, monkeypatch):
    read_encoded_chunks = encoder.read_encoded_chunks

    def read_with_other_decoder(*arguments):
        chunks = read_encoded_chunks(*arguments)
        for chunk in chunks:
            chunk.header.encoding.decoder_fingerprint ^= 1
        return chunks

    monkeypatch.setattr(encoder, "read_encoded_chunks", read_with_other_decoder)
    proxy, client = start_remote_server(jpeg_slide)
    array = client.open(client.tensors()[0].array_id)
    np.testing.assert_array_equal(array, tifffile.imread(jpeg_slide))
    assert proxy.take_byte_counts()[0] > 2 * jpeg_slide.stat().st_size


def test_reads_and_uploads_are_compressed_on_a_slow_link(start_remote_server, tmp_path):
    pixels = images.make_texture((1024, 1024))
    np.save(tmp_path / "a.npy", pixels)
    proxy, client = start_remote_server(tmp_path / "a.npy", 50, 0.02, writable=True)
    np.testing.assert_array_equal(client.open(client.tensors()[0].array_id), pixels)
    assert proxy.take_byte_counts()[0] < pixels.nbytes / 2
    info = client.upload(pixels, "copy")
    assert proxy.take_byte_counts()[1] < pixels.nbytes / 2
    np.testing.assert_array_equal(client.open(info.array_id), pixels)


def test_small_read_of_a_large_chunk_moves_only_its_tiles(start_remote_server, tmp_path):
    pixels = images.make_noise((2048, 2048), max_value=2**16)
    store = images.write_ome_zarr(tmp_path / "a", pixels, "yx")
    proxy, client = start_remote_server(store, 50, 0.02)
    array = client.open(client.tensors()[0].array_id)
    np.testing.assert_array_equal(array[600:700, 600:700], pixels[600:700, 600:700])
    assert proxy.take_byte_counts()[0] < pixels.nbytes / 30


def test_oversized_chunk_from_the_server_is_a_typed_error(
    start_remote_server, tmp_path, monkeypatch
):
    def compress_larger_pixels(pixels, _):
        chunk = compress_pixels(np.zeros(100 * pixels.size, pixels.dtype), CompressionLevel.LZ4)
        chunk.header.block_shape[:] = pixels.shape
        return chunk

    monkeypatch.setattr(encoder, "compress_pixels", compress_larger_pixels)
    np.save(tmp_path / "a.npy", VOLUME)
    _, client = start_remote_server(tmp_path / "a.npy")
    with pytest.raises(bt.IncompatibleServerError, match="wrong chunk"):
        np.asarray(client.open(client.tensors()[0].array_id)[:9, :9])


@pytest.mark.parametrize("content", [b"damaged", imagecodecs.zstd_encode(bytes(2**26))], ids=len)
def test_damaged_stored_chunk_is_a_read_error(start_remote_server, tmp_path, content):
    zarr.create_array(tmp_path / "a.zarr", data=VOLUME[0], chunks=(256, 256))
    (tmp_path / "a.zarr/c/0/0").write_bytes(content)
    _, client = start_remote_server(tmp_path / "a.zarr")
    array = client.open(client.tensors()[0].array_id)
    with pytest.raises(bt.ReadError):
        np.asarray(array)
    np.testing.assert_array_equal(array[512:], VOLUME[0, 512:])
