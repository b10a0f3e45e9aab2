"""Compare reading each format through the server with its reference library in this process."""

import os
from contextlib import ExitStack
from functools import partial

import h5py
import liffile
import mrc
import mrcfile
import nd2
import nibabel
import nrrd
import numpy as np
import oiffile
import onnx
import pydicom.pixels
import tensorstore
import tifffile
import zarr
from PIL import Image
from pylibCZIrw import czi

import napari_biotensor as bt
from benchmarks import data
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.client.context import get_default_context
from tests.formats.cases import CASES

SHAPE = (24, 1024, 1024)


def _open_tiff(path, stack):
    tiff = stack.enter_context(tifffile.TiffFile(path))
    pages = tiff.series[0].pages
    return lambda z: (pages[z] if len(pages) > z else tiff.pages[0]).asarray()


def _open_czi(path, stack):
    file = stack.enter_context(czi.open_czi(str(path)))
    return lambda z: file.read(plane={"Z": z})


def _open_lif(path, stack):
    image = stack.enter_context(liffile.LifFile(path)).images[0]
    return lambda z: image.frame(Z=z)


def _open_imaris(path, stack):
    file = stack.enter_context(h5py.File(path))
    return file["DataSet/ResolutionLevel 0/TimePoint 0/Channel 0/Data"].__getitem__


def _open_zipped_zarr(array_path, path, stack):
    store = stack.enter_context(zarr.storage.ZipStore(path))
    return zarr.open_array(store, path=array_path, mode="r").__getitem__


def _open_n5(path, stack):
    array = tensorstore.open({"driver": "n5", "kvstore": path.as_uri() + "/"}).result().T
    return lambda z: array[z].read().result()


def _open_bigdataviewer_hdf5(path, stack):
    file = stack.enter_context(h5py.File(next(path.parent.glob("*.h5"))))
    return lambda z: file["t00000/s00/0/cells"][z].view("u2")


def _open_olympus(path, stack):
    file = stack.enter_context(oiffile.OifFile(path))
    names = sorted(file.glob("*.tif"))
    return lambda z: file.asarray(names[z])


def _open_nifti(path, stack):
    voxels = nibabel.load(path).dataobj
    return lambda z: voxels[..., z].T


def _read_dicom_slide(path):
    tiles = pydicom.pixels.pixel_array(path)
    grid = tiles.reshape(SHAPE[1] // tiles.shape[1], -1, *tiles.shape[1:])
    return grid.swapaxes(1, 2).reshape(*SHAPE[1:], 3)


def _write_case(case, directory):
    directory.mkdir()
    case.write_file(directory / f"image{case.suffix}", data.make_pixels(SHAPE))


# Keyed by case name. An opener takes a path and an ExitStack, and returns `read_plane(z)`.
LIBRARY_OPENERS = {
    **dict.fromkeys(
        ("ome_zarr_04", "ome_zarr_06"),
        lambda path, _: zarr.open_array(path / "0", mode="r").__getitem__,
    ),
    "sharded_zarr": lambda path, _: zarr.open_array(path, mode="r").__getitem__,
    "zipped_zarr": partial(_open_zipped_zarr, "image.zarr/0"),
    "sharded_ozx": partial(_open_zipped_zarr, ""),
    "n5": _open_n5,
    "bigdataviewer_hdf5": _open_bigdataviewer_hdf5,
    "bigdataviewer_n5": lambda path, stack: _open_n5(next(path.parent.glob("*.n5/*/*/s0")), stack),
    **dict.fromkeys(
        ("ome_tiff", "imagej_tiff", "bigtiff_in_tiles", "lsm", "svs", "ndpi", "ndtiff"), _open_tiff
    ),
    "stk": lambda path, _: tifffile.memmap(path, mode="r").__getitem__,
    **dict.fromkeys(("oib", "oif"), _open_olympus),
    "deltavision": lambda path, stack: (
        stack.enter_context(mrc.DVFile(path)).data.squeeze().__getitem__
    ),
    "czi": _open_czi,
    "nd2": lambda path, stack: stack.enter_context(nd2.ND2File(path)).read_frame,
    "lif": _open_lif,
    "imaris": _open_imaris,
    "hdf5": lambda path, stack: stack.enter_context(h5py.File(path))["data"].__getitem__,
    **dict.fromkeys(("nifti", "analyze", "mgz"), _open_nifti),
    **dict.fromkeys(
        ("nrrd", "gzipped_nrrd"),
        lambda path, _: nrrd.read(str(path), index_order="C")[0].__getitem__,
    ),
    "mrc": lambda path, stack: stack.enter_context(mrcfile.mmap(path)).data.__getitem__,
    "dicom": lambda path, _: lambda z: pydicom.pixels.pixel_array(path, index=SHAPE[0] - 1 - z),
    "dicom_slide": lambda path, _: lambda z: _read_dicom_slide(path),
    "npz": lambda path, stack: stack.enter_context(np.load(path))["volume"].__getitem__,
    "npy": lambda path, _: np.load(path, mmap_mode="r").__getitem__,
    **dict.fromkeys(
        ("png", "jpeg", "bmp", "jpeg_2000"),
        lambda path, stack: lambda z: stack.enter_context(Image.open(path)),
    ),
    "onnx": lambda path, _: (
        onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]).__getitem__
    ),
}


def benchmark_case(case, client, path):
    """Print the time to read a plane, with and without opening, for the server and the library."""
    array_id = (client.tensors(path.name) or client.tensors())[0].array_id
    # The pixels that the first variant read in each round, to check the other variants against.
    expected_by_round = {}

    def open_with_client(path, stack):
        array = client.open(array_id)
        is_rgb = array.shape[-1] == 3
        stack_shape = array.shape[: -3 if is_rgb else -2]
        return lambda z: array[tuple(z if size > z else 0 for size in stack_shape)]

    def make_variant(opener, *, should_time_open):
        def run_round(round_index):
            get_default_context().chunk_cache.clear()
            if should_time_open and opener is open_with_client and path.is_file():
                os.utime(path)  # Force the server to read the headers again.
            z = 2 + 5 * round_index % 20
            with ExitStack() as stack:
                open_ms, read_plane = measure_call(opener, path, stack)
                read_ms, pixels = measure_call(lambda: np.array(read_plane(z)))
            expected = expected_by_round.setdefault(round_index, pixels.ravel().astype(int))
            assert np.abs(expected - pixels.ravel()).max() < 3
            return open_ms + read_ms if should_time_open else read_ms

        return run_round

    variants = {
        (should_time_open, opener): make_variant(opener, should_time_open=should_time_open)
        for should_time_open in (True, False)
        for opener in (open_with_client, LIBRARY_OPENERS[case.name])
    }
    print_row(case.name.replace("_", " "), *run_interleaved(variants, 7).values())


def main():
    print_header("Format (ms)", "open and a plane: ours", "library", "a plane: ours", "library")
    for case in CASES:
        if case.name not in LIBRARY_OPENERS:
            continue
        directory = data.ensure_cached_file(f"format-{case.name}", partial(_write_case, case))
        with bt.serve(directory) as server:
            benchmark_case(case, bt.connect(server.url), directory / f"image{case.suffix}")
