"""Compare served public files of every format with the output of their reference libraries."""

import json
from pathlib import Path

import h5py
import liffile
import mrcfile
import nd2
import nibabel
import numpy as np
import onnx
import pydicom
import pytest
import tifffile
import zarr
from onnx import numpy_helper
from PIL import Image
from pylibCZIrw import czi

from napari_biotensor.core import axes
from tests.formats import helpers
from tests.support import servers

EXPECTED_PATH = Path(__file__).parents[3] / "shared" / "corpus" / "expected.json"
DATASETS = json.loads(EXPECTED_PATH.read_text("utf-8")) if EXPECTED_PATH.exists() else []


def read_zarr(path, name):
    node = path / name
    metadata_files = [file for file in (node / "zarr.json", node / ".zattrs") if file.exists()]
    document = json.loads(metadata_files[0].read_text()) if metadata_files else {}
    document = document.get("attributes", document)
    if multiscales := document.get("ome", document).get("multiscales"):
        node = node / str(multiscales[0]["datasets"][0]["path"])
    return zarr.open_array(node, mode="r")[...]


def read_tiff(path, name):
    if path.is_dir():
        planes = sorted(path.glob("*.tiff"))
        return np.stack([tifffile.imread(plane, key=0, is_ome=False) for plane in planes])
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        pixels, axis_codes = series.asarray(), series.axes
        if series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE:
            with Image.open(path) as image:
                return np.asarray(image.convert("RGB"))
    if "R" in axis_codes:
        pixels = pixels.take(int(name[-1]), axis_codes.index("R"))
        axis_codes = axis_codes.replace("R", "")
    return pixels.transpose(np.argsort(["QITCZYXS".index(code) for code in axis_codes]))


def read_czi(path, name):
    with czi.open_czi(str(path)) as file:
        scene = int(name[-1]) if file.scenes_bounding_rectangle else None
        stack_shape = [file.total_bounding_box[code][1] for code in "TCZ"]
        planes = [
            file.read(plane=dict(zip("TCZ", index, strict=True)), scene=scene)
            for index in np.ndindex(*stack_shape)
        ]
    return np.reshape(planes, (*stack_shape, *planes[0].shape))


def read_nd2(path, name):
    with nd2.ND2File(path) as file:
        # nd2 returns color samples in the stored BGR order.
        return file.asarray()[..., ::-1] if file.is_rgb else file.asarray()


def read_lif(path, name):
    with liffile.LifFile(path) as file:
        image = file.images[name]
        pixels = image.asarray()
        return np.moveaxis(pixels, image.dims.index("C"), 0) if "C" in image.dims else pixels


def read_hdf5(path, name):
    with h5py.File(path) as file:
        return file[name][...]


def read_dicom(path, name):
    files = [pydicom.dcmread(file) for file in (path.iterdir() if path.is_dir() else [path])]
    files.sort(key=lambda file: file.get("ImagePositionPatient", [0])[-1])
    return np.stack([pydicom.pixels.apply_modality_lut(file.pixel_array, file) for file in files])


def read_png_jpeg(path, name):
    with Image.open(path) as image:
        return np.asarray(image)


def read_onnx(path, name):
    if path.suffix == ".pb":
        return numpy_helper.to_array(onnx.load_tensor(path))
    initializers = onnx.load(path).graph.initializer
    return next(numpy_helper.to_array(tensor) for tensor in initializers if tensor.name == name)


# Keyed by the corpus subdirectory. A reader takes a dataset path and a tensor name.
REFERENCE_READERS = {
    "ome-zarr": read_zarr, "zarr": read_zarr, "ome-tiff": read_tiff, "tiff": read_tiff,
    "svs": read_tiff, "czi": read_czi, "nd2": read_nd2, "lif": read_lif, "hdf5": read_hdf5,
    "dicom": read_dicom, "png-jpeg": read_png_jpeg, "onnx": read_onnx,
    "nifti": lambda path, name: np.asarray(nibabel.load(path).dataobj).T,
    "mrc": lambda path, name: mrcfile.read(path).transpose(2, 0, 1),
    "npy": lambda path, name: np.load(path),
}  # fmt: skip
# These are served with a palette or a rescale applied, but the expected sums are of stored values.
CONVERTED_DATASETS = ("tiff/shapes_lzw_palette.tif", "dicom/CT_small.dcm", "dicom/CT5N")


@pytest.fixture(scope="module")
def corpus_server(corpus, tmp_path_factory):
    with servers.run_server(corpus, state_directory=tmp_path_factory.mktemp("state")) as server:
        yield server


def find_dataset_source(server, dataset):
    """Return the source that `server` lists for `dataset`, an entry of `DATASETS`."""
    path = f"/corpus/{dataset['path']}/"
    return next(source for source in server.client.sources() if path in f"{source.url}/")


def test_catalog_has_exactly_one_source_per_dataset(corpus_server):
    sources = corpus_server.client.sources()
    urls = [source.url for source in sources if helpers.is_file_source(source)]
    assert sorted(urls) == sorted(
        find_dataset_source(corpus_server, dataset).url for dataset in DATASETS
    )


# zarr emits this warning for one of the public files.
@pytest.mark.filterwarnings("ignore:Found an empty list of filters")
@pytest.mark.parametrize("dataset", DATASETS, ids=lambda dataset: dataset["path"])
def test_served_dataset_matches_reference_library(corpus_server, corpus, dataset):
    source = find_dataset_source(corpus_server, dataset)
    format_name = dataset["path"].partition("/")[0]
    assert source.error is None
    images = [
        helpers.ServedImage(corpus_server.client, tensor.array_id) for tensor in source.tensors
    ]
    if format_name == "tf-checkpoint":
        assert len(images) == 6
        images_by_field = {image.field: image for image in images}
        images = [images_by_field[expected["name"]] for expected in dataset["tensors"]]
    for image, expected in zip(images, dataset["tensors"], strict=True):
        pixels = image.pixels
        assert_geometry_matches(image, expected, dataset["path"])
        if dataset["path"] not in CONVERTED_DATASETS:
            assert_values_match(pixels[..., ::-1] if "nd2" in format_name else pixels, expected)
        if format_name not in REFERENCE_READERS:
            assert list(pixels.shape) == expected["shape"]
            continue
        reference = REFERENCE_READERS[format_name](corpus / dataset["path"], expected.get("name"))
        assert pixels.squeeze().shape == reference.squeeze().shape
        np.testing.assert_array_equal(pixels.squeeze(), reference.squeeze())


def assert_geometry_matches(image, expected, path):
    sizes_by_label = dict(zip(image.labels.split(), image.info.shape, strict=True))
    roles = [(axes.get_role(label), size) for label, size in sizes_by_label.items() if size > 1]
    sizes_by_role = {role: size for role, size in roles if role}
    other_sizes = [size for role, size in roles if not role]
    if expected["sizes"] is not None:
        assert sizes_by_role == expected["sizes"] | ({"s": 3} if "palette" in path else {})
        assert other_sizes == list(expected.get("other_sizes", {}).values())
    else:
        assert (sizes_by_role, list(image.info.shape)) == ({}, expected["shape"])
    pixel_sizes = {label: size for label, size in image.pixel_sizes.items() if label != "t"}
    assert pixel_sizes == helpers.to_approx(expected["um_per_pixel"])
    assert image.info.is_label_set == expected.get("is_label", False)
    assert max(1, sum(level.native for level in image.info.pyramid)) == expected["levels"]


def assert_values_match(pixels, expected):
    assert (pixels.dtype.name, pixels.size) == (expected["dtype"], expected["count"])
    tolerance = 1e-3 if "JPEG" in expected.get("note", "") else 1e-9
    assert np.nansum(pixels, dtype="f8") == pytest.approx(expected["sum"], rel=tolerance)
    if "sample_sums" in expected:
        sums = pixels.reshape(-1, pixels.shape[-1]).sum(axis=0, dtype="f8")
        assert sums == pytest.approx(expected["sample_sums"], rel=tolerance)
