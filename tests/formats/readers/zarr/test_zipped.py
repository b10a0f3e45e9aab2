"""Tests for Zarr stores in ZIP archives."""

import json
import shutil

import pytest
import zarr

import napari_biotensor as bt
from tests.formats.helpers import assert_array_equal, read_pixels
from tests.support.images import make_noise

PIXELS = make_noise((1, 1, 2, 12, 10))


def write_archive(directory, edit_store, **options):
    """Write a Zarr 2 array, and return its archive, which is made after `edit_store(path)`."""
    store = directory / "a.zarr"
    zarr.create_array(store, data=PIXELS, chunks=(1, 1, 1, 6, 10), zarr_format=2, **options)
    edit_store(store)
    return shutil.make_archive(store, "zip", store)


@pytest.mark.parametrize("compressors", ["auto", None])
def test_undeclared_nested_chunks_are_found(tmp_path, compressors):
    def remove_separator(store):
        document = json.loads((store / ".zarray").read_text())
        del document["dimension_separator"]
        (store / ".zarray").write_text(json.dumps(document))

    encoding = {"name": "v2", "separator": "/"}
    path = write_archive(
        tmp_path, remove_separator, chunk_key_encoding=encoding, compressors=compressors
    )
    assert_array_equal(read_pixels(tmp_path / "a.zarr"), PIXELS)
    assert_array_equal(read_pixels(path), PIXELS)


@pytest.mark.parametrize("compressors", ["auto", None])
def test_empty_chunk_file_is_an_error(tmp_path, compressors):
    path = write_archive(
        tmp_path, lambda store: (store / "0.0.1.1.0").write_bytes(b""), compressors=compressors
    )
    with pytest.raises(bt.ReadError):
        read_pixels(path)
