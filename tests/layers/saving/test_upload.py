"""Uploading a Labels layer as a label set of an image."""

import numpy as np
import pytest

import napari_biotensor as bt


def get_transform_arguments(layer):
    return {"scale": layer.scale, "translate": layer.translate, "units": layer.units}


@pytest.mark.parametrize(
    "has_transform", [True, False], ids=["extract transform", "identity transform"]
)
@pytest.mark.filterwarnings("ignore:Inconsistent units")
def test_labels_of_extract_are_uploaded_at_its_position(viewer, image, pixels, has_transform):
    extract = bt.extract(viewer, image, np.s_[1:2, 1000:1100, 30:90])
    arguments = get_transform_arguments(extract) if has_transform else {}
    labels = viewer.add_labels((extract.data > 2000).astype(int), **arguments)
    expected = np.zeros(pixels.shape, bool)
    expected[1:2, 1000:1100, 30:90] = extract.data > 2000
    np.testing.assert_array_equal(bt.open(bt.upload_labels(viewer, labels, image).link), expected)


def test_labels_of_downsampled_level_are_rejected(viewer, image):
    extract = bt.extract(viewer, image, np.s_[:, :99, :99], level=1)
    labels = viewer.add_labels(extract.data, **get_transform_arguments(extract))
    with pytest.raises(bt.InvalidRequestError, match="full-resolution pixels"):
        bt.upload_labels(viewer, labels, image)


@pytest.mark.filterwarnings("ignore:Inconsistent units")
def test_plane_is_uploaded_only_if_one_extract_gives_its_index(viewer, image):
    def upload_plane(name):
        return bt.upload_labels(viewer, labels, image, name)

    transform = {"scale": (0.5, 0.5), "translate": (105, 210), "units": ("um", "um")}
    labels = viewer.add_labels(np.full((8, 9), 3), **transform)
    with pytest.raises(bt.InvalidRequestError, match="cannot be determined"):
        upload_plane("no extract")
    bt.extract(viewer, image, np.s_[2:3, 10:18, 20:29])
    stored = np.asarray(bt.open(upload_plane("one extract").link)[:, :40, :40])
    assert (stored[2, 10:18, 20:29].min(), stored.sum()) == (3, 3 * 8 * 9)
    bt.extract(viewer, image, np.s_[0:1, 10:18, 20:29])
    with pytest.raises(bt.InvalidRequestError, match="cannot be determined"):
        upload_plane("two extracts")
    labels = viewer.add_labels(np.full((8, 9), 3))
    with pytest.raises(bt.InvalidRequestError, match="cannot be determined"):
        upload_plane("no transform")


def test_labels_outside_the_image_or_with_more_axes_are_rejected(viewer, image):
    transform = get_transform_arguments(image) | {"translate": (4, 99, 200)}
    labels = viewer.add_labels(np.ones((1, 8, 9), int), **transform)
    with pytest.raises(bt.InvalidRequestError, match="beyond the image"):
        bt.upload_labels(viewer, labels, image)
    labels = viewer.add_labels(np.ones((2, 3, 8, 9), int), units=("s", *image.units))
    with pytest.raises(bt.InvalidRequestError, match="has 4 axes"):
        bt.upload_labels(viewer, labels, image)
