"""Work that version 1 stored stays on its pixel where an image's axes, values or world changed.

`data/moved-images-v1.zip` was written by commit 721396a with the archive's `generate.py`.
"""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel

import napari_biotensor as bt
from tests.support.version_1 import (
    ARCHIVED_IMAGES,
    get_v1_source_id,
    get_v1_url,
    replace_in_databases,
)

ARCHIVE = Path(__file__).parent / "data" / "moved-images-v1.zip"
ID_PREFIXES = {".tif": "tiff", ".zarr": "zarr", ".nii": "nifti", ".mrc": "mrc", ".dcm": "dicom"}
NAMES_WITH_EXTRACTS = ["turned.tif", "brain.nii", "map.mrc"]
NAMES = [
    *NAMES_WITH_EXTRACTS, "palette.tif", "yxc.tif", "values.tif", "ycbcr.tif", "tyx.zarr",
    "tzyx.zarr", "slide.dcm", "series0.dcm",
]  # fmt: skip

pytestmark = pytest.mark.usefixtures("plugin")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client of the archive's images, after a first start that migrated them, and a restart."""
    directory = tmp_path_factory.mktemp("version-1").resolve()
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(directory)
    images, home = directory / "images", directory / "home"
    for name in NAMES:
        prefix = ID_PREFIXES[Path(name).suffix]
        archived_id = get_v1_source_id(prefix, f"{ARCHIVED_IMAGES}/{name}")
        replace_in_databases(home, archived_id, get_v1_source_id(prefix, images / name))
    replace_in_databases(home, get_v1_url(ARCHIVED_IMAGES), get_v1_url(images))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_BIOTENSOR_HOME", str(home))
        with bt.serve(images) as server:
            assert not bt.connect(server.url).list_unattached_work()
        # Without its samples, as after a crash, an image is migrated again.
        (home / "data" / "personal" / "images.sqlite").unlink()
        with bt.serve(images) as server:
            yield bt.connect(server.url)


def find_brightest_index(array, absent_planes=None):
    planes = [
        np.zeros(array.shape[1:])
        if absent_planes and absent_planes.mask[index].any()
        else array[index]
        for index in range(len(array))
    ]
    return np.unravel_index(np.argmax(planes), array.shape)


def locate_brightest_pixel(client, array_id):
    absent_planes = client.describe(array_id).absent_planes
    layers = bt.add_layers(ViewerModel(), client, array_id)
    layer = (
        layers[0]
        if absent_planes
        else max(layers, key=lambda layer: np.max(np.asarray(layer.data)))
    )
    return layer, find_brightest_index(layer.data, absent_planes)[: layer.ndim]


@pytest.mark.parametrize("name", NAMES)
def test_labels_and_annotations_are_on_their_pixel(client, name):
    image_id = client.tensors(name)[0].array_id
    image, index = locate_brightest_pixel(client, image_id)
    layers = bt.add_layers(ViewerModel(), client, f"{image_id}/@labels/marker")
    labels = max(layers, key=lambda layer: np.asarray(layer.data).max())
    assert np.asarray(labels.data)[index] == 1
    np.testing.assert_allclose(labels.data_to_world(index), image.data_to_world(index))
    assert np.asarray(labels.data).sum() == (2 if name == "tzyx.zarr" else 1)
    info, (roi,) = client.describe(image_id), client.rois(image_id)
    tensor_index = find_brightest_index(client.open(image_id), info.absent_planes)
    assert roi.geometry["point"] == {"y": index[-2], "x": index[-1]}
    assert all(tensor_index[axis] == value for axis, value in roi.plane.items())
    assert len(roi.plane) == (
        name in ("brain.nii", "map.mrc", "yxc.tif", "tyx.zarr", "tzyx.zarr", "series0.dcm")
    )


@pytest.mark.parametrize("name", NAMES_WITH_EXTRACTS)
def test_attached_extract_is_over_the_same_pixels(client, name):
    image_id = client.tensors(name)[0].array_id
    image, index = locate_brightest_pixel(client, image_id)
    (extract,) = bt.add_layers(ViewerModel(), client, f"{image_id}/@fields/extract")
    for step in (0, 1):
        np.testing.assert_allclose(
            extract.data_to_world([1 + step] * image.ndim), image.data_to_world(np.add(index, step))
        )
