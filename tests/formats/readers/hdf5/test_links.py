"""External links and virtual datasets of HDF5 files."""

import h5py
import pytest

import napari_biotensor as bt
from tests.formats.factories import volumes
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels
from tests.support.images import make_noise

VOLUME = make_noise((4, 9, 7))


def write_external_link(file, source_path):
    file["data"] = h5py.ExternalLink(source_path, "data")


def write_virtual_dataset(file, source_path):
    layout = h5py.VirtualLayout(VOLUME.shape, VOLUME.dtype)
    layout[...] = h5py.VirtualSource(source_path, "data", VOLUME.shape)
    file.create_virtual_dataset("data", layout)


@pytest.fixture(params=[write_external_link, write_virtual_dataset])
def write_reference(request, data_directory):
    """Return a function that writes a file whose only dataset is in the file `source_path`."""

    def write_file(source_path):
        with h5py.File(data_directory / "a.h5", "w") as file:
            request.param(file, str(source_path))
        return data_directory / "a.h5"

    return write_file


@pytest.mark.parametrize("is_moved", [False, True])
def test_referenced_file_is_read(data_directory, tmp_path, write_reference, is_moved):
    source_path = volumes.write_hdf5(data_directory / "b.h5", VOLUME)
    path = write_reference(tmp_path / "former" / "b.h5" if is_moved else "b.h5")
    assert_array_equal(read_pixels(path), VOLUME)
    assert set(open_dataset(path).tensors[0].header_files) == {str(path), str(source_path)}


def test_missing_file_is_not_read_as_zeros(write_reference):
    with pytest.raises(bt.ReadError, match=r"b\.h5 is missing"):
        open_dataset(write_reference("b.h5"))


@pytest.mark.parametrize("is_absolute", [False, True])
def test_file_outside_the_directory_is_not_read(tmp_path, write_reference, is_absolute):
    source_path = volumes.write_hdf5(tmp_path / "b.h5", VOLUME)
    with pytest.raises(bt.ReadError, match="outside"):
        open_dataset(write_reference(source_path if is_absolute else "../b.h5"))
