"""A marked voxel has one world position in its file, layer, extract, upload and export."""

import warnings
from itertools import count, permutations

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

import napari_biotensor as bt
from napari_biotensor.client.formatting import format_properties
from napari_biotensor.layers.saving.upload import prepare_tensor_upload
from tests.formats.factories import containers, volumes
from tests.support import images, servers
from tests.support.validation import assert_valid_ome_zarr

SHAPE = (5, 12, 9)
NAMES = (f"image {index}" for index in count())
pytestmark = pytest.mark.usefixtures("plugin")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    empty_directory, state_directory = map(tmp_path_factory.mktemp, ("empty", "state"))
    with servers.run_server(
        empty_directory, state_directory=state_directory, writable=True, allow_add=True
    ) as running:
        yield running.client


def open_layer(client, path, viewer=None):
    added = client.add_source(path)
    (array_id,) = [t.array_id for t in client.tensors() if t.source_id in added.added]
    return bt.add_layers(viewer or ViewerModel(), client, array_id)[0]


def locate_marker(layer):
    """Return the z, y and x world coordinates of the brightest pixel of `layer`."""
    pixels = np.asarray(layer.data[0] if layer.multiscale else layer.data)
    return np.array(layer.data_to_world(np.unravel_index(pixels.argmax(), pixels.shape)))[-3:]


def make_marked_volume(index, shape=SHAPE):
    volume = np.zeros(shape, "u2")
    volume[index] = 1000
    return volume


def export_and_open(client, link, path, region):
    with warnings.catch_warnings(action="ignore", category=bt.ExportWarning):
        bt.export(link, path, region=region)
    if path.suffix == ".zarr":
        assert_valid_ome_zarr(path)
    return open_layer(client, path)


def make_rotation(kind, angles):
    return {
        "none": np.eye(3),
        "quarter turn": np.eye(3)[[0, 2, 1]],
        "in plane": Rotation.from_euler("x", angles[0], degrees=True).as_matrix(),
        "other plane": np.eye(3)[list(list(permutations(range(3)))[2 + angles[0] % 4])],
        "oblique": Rotation.from_euler("xyz", angles, degrees=True).as_matrix(),
    }[kind]


@pytest.mark.parametrize("kind", ["none", "quarter turn", "in plane", "other plane", "oblique"])
@settings(max_examples=4)
@given(
    angles=st.tuples(*[st.integers(10, 350)] * 3),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    scale=st.tuples(*[st.integers(1, 80).map(lambda n: n / 10)] * 3),
    offset=st.tuples(*[st.integers(-3000, 3000).map(lambda n: n / 7)] * 3),
    marker=st.tuples(*(st.integers(1, size - 1) for size in SHAPE)),
    is_nifti=st.booleans(),
)
def test_marked_voxel_keeps_its_world_position(
    client, tmp_path_factory, kind, angles, signs, scale, offset, marker, is_nifti
):
    directory, rotation = tmp_path_factory.mktemp("transform"), make_rotation(kind, angles) * signs
    volume, position = make_marked_volume(marker), rotation * scale @ marker + offset
    if is_nifti:
        affine = np.eye(4)
        affine[:3] = np.column_stack([(rotation * scale)[::-1, ::-1], offset[::-1]])
        image = nibabel.Nifti2Image(volume.T, affine)
        image.header.set_xyzt_units("micron")
        image.to_filename(path := directory / "a.nii")
    else:
        to_world = {"type": "affine", "affine": np.column_stack([rotation, offset]).tolist()}
        path = containers.write_ome_zarr_06(directory / "a.zarr", volume, "zyx", scale, to_world)
    viewer = ViewerModel()
    layer = open_layer(client, path, viewer)
    np.testing.assert_array_equal(layer.data, volume)
    np.testing.assert_allclose(layer.scale, scale)
    expected = locate_marker(layer)
    # The world of an oblique or an anatomical volume is turned about the file's origin.
    assert np.linalg.norm(expected) == pytest.approx(np.linalg.norm(position))
    if not is_nifti and kind not in ("other plane", "oblique"):
        np.testing.assert_allclose(expected, position, atol=1e-6)
    # RAS is left-handed in z, y, x order just as LPS is, so neither is mirrored.
    assert np.linalg.det(layer.rotate) == pytest.approx(np.linalg.det(rotation))
    region = tuple(slice(index - 1, index + 2) for index in marker)
    extract = bt.extract(viewer, layer, region)
    arguments = prepare_tensor_upload(extract)
    upload = client.upload(arguments.data, next(NAMES), **arguments.options)
    link = layer.metadata["biotensor"]["link"]
    results = {
        "extract": extract,
        "upload": bt.add_layers(ViewerModel(), client, upload.array_id)[0],
        "exported upload": export_and_open(client, upload.link, directory / "b.ome.zarr", None),
        "OME-Zarr": export_and_open(client, link, directory / "c.ome.zarr", region),
        "OME-TIFF": export_and_open(client, link, directory / "d.ome.tif", region),
    }
    for name, result in results.items():
        np.testing.assert_allclose(locate_marker(result), expected, atol=1e-6, err_msg=name)
    transform = {key: getattr(extract, key) for key in ("scale", "translate", "rotate", "units")}
    labels = viewer.add_labels((extract.data > 0).astype("u1"), **transform)
    label_set = bt.upload_labels(viewer, labels, layer, "marker")
    np.testing.assert_array_equal(client.open(label_set.array_id), volume > 0)
    label_layer = export_and_open(client, label_set.link, directory / "e.ome.zarr", region)
    np.testing.assert_allclose(locate_marker(label_layer), expected, atol=1e-6)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (1, -1, -1)])
def test_anatomy_is_radiological_whatever_the_storage_order(client, tmp_path, order, signs):
    # The marker is 2 mm to the patient's right, 4 mm anterior and 6 mm superior.
    ras = nibabel.Nifti1Image(make_marked_volume((1, 2, 3), (4, 5, 6)), np.diag([2, 2, 2, 1]))
    ras.header.set_xyzt_units("mm")
    ras.as_reoriented(np.column_stack([order, signs])).to_filename(tmp_path / "a.nii")
    layer = open_layer(client, tmp_path / "a.nii")
    expected_by_slicing_axis = {0: [2, -6, -4], 1: [-4, -6, -2], 2: [6, -4, -2]}
    np.testing.assert_allclose(
        locate_marker(layer) / 1000, expected_by_slicing_axis[order.index(2)]
    )


def test_dicom_and_nifti_of_one_patient_coincide_and_the_camera_does_not_mirror(client, tmp_path):
    volume = make_marked_volume((1, 2, 3))
    (tmp_path / "series").mkdir()
    for z, plane in enumerate(volume):
        geometry = {"ImagePositionPatient": [-10, -20, 3 * z], "PixelSpacing": [2, 1]}
        volumes.write_dicom_slice(tmp_path / "series" / f"{z}.dcm", plane, 0, **geometry)
    affine = [[-1, 0, 0, 10], [0, -2, 0, 20], [0, 0, 3, 0], [0, 0, 0, 1]]
    image = nibabel.Nifti1Image(volume.T, np.array(affine))
    image.header.set_xyzt_units("mm")
    image.to_filename(tmp_path / "a.nii")
    viewer = ViewerModel()
    for path in (tmp_path / "series", tmp_path / "a.nii"):
        assert locate_marker(open_layer(client, path, viewer)).tolist() == [3000, -16000, -7000]
    assert viewer.scene.camera.orientation == ("away", "down", "right")


def test_oblique_volume_keeps_its_slicing_axes_and_says_so(client, tmp_path):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("x", 20, degrees=True).as_matrix()
    nibabel.Nifti1Image(make_marked_volume((1, 1, 1)), affine).to_filename(tmp_path / "a.nii")
    layer = open_layer(client, tmp_path / "a.nii")
    assert np.array_equal(layer.rotate, np.diag([1, -1, -1]))
    info = client.describe(layer.metadata["biotensor"]["array_id"], metadata=True)
    assert format_properties(info)["Orientation"] == [
        "Z inferior to superior, Y anterior to posterior, X right to left",
        "oblique: shown along its own slicing axes",
    ]


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_orientation_tag_matches_pillow_and_keeps_the_array(client, tmp_path, code, suffix):
    pixels, exif = make_marked_volume((1, 2), (5, 8)), Image.Exif()
    exif[274] = code
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(274, "H", 1, code, True)])
    layer = open_layer(client, tmp_path / f"a{suffix}")
    with Image.open(tmp_path / "a.png") as image:
        displayed = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(layer.data, pixels)
    np.testing.assert_array_equal(locate_marker(layer), np.argwhere(displayed)[0])


@pytest.mark.parametrize("source", ["nothing", "scale", "scale and offset", "canvas"])
def test_labels_of_a_turned_image_are_stored_on_their_pixels(client, tmp_path, source):
    pixels = make_marked_volume((1, 2), (5, 8))
    tifffile.imwrite(
        tmp_path / "a.tif",
        pixels,
        extratags=[(274, "H", 1, 6, True)],
        resolution=(2, 2),
        resolutionunit="MICROMETER",
    )
    viewer = ViewerModel()
    layer = open_layer(client, tmp_path / "a.tif", viewer)
    mask = (pixels > 0).astype("u1")
    data, options = {
        "nothing": (mask, {}),
        "scale": (mask, {"scale": layer.scale}),
        "scale and offset": (mask, {"scale": layer.scale, "translate": layer.translate}),
        "canvas": (np.rot90(mask, -1), {"scale": layer.scale}),
    }[source]
    labels = viewer.add_labels(data, units=layer.units, **options)
    np.testing.assert_array_equal(
        client.open(bt.upload_labels(viewer, labels, layer, "a").array_id), mask
    )


@pytest.mark.parametrize(
    ("label_options", "expected"),
    [
        ({"scale": [2, 2], "offset": [6, 8]}, ([2, 2], [6, 8])),
        ({"scale": [2, 2], "offset": [0, 0]}, ([2, 2], [0, 0])),
        ({"scale": [4, 4]}, ([4, 4], [-4, -6])),
        ({}, ([2, 2], [-4, -6])),
    ],
)
def test_label_set_keeps_what_it_states_and_inherits_the_rest(
    open_path, tmp_path, label_options, expected
):
    pixels = images.make_noise((8, 10))
    store = images.write_ome_zarr(tmp_path / "a.zarr", pixels, "yx", scale=[2, 2], offset=[-4, -6])
    images.add_label_set(store, "cells", pixels, "yx", **label_options)
    _, labels = open_path(store, "?open=with-labels")
    assert (labels.scale.tolist(), labels.translate.tolist()) == expected


def test_size_without_a_unit_keeps_its_ratio_and_claims_no_unit(open_path, tmp_path):
    volumes.write_nifti(tmp_path / "a.nii", images.make_noise(SHAPE), (5, 0.5, 0.5), "unknown")
    (layer,) = open_path(tmp_path / "a.nii")
    assert layer.scale.tolist() == [5, 0.5, 0.5] and set(map(str, layer.units)) == {"pixel"}
