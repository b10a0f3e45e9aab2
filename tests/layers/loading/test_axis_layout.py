"""The axes, scale, offset and units of layers."""

import numpy as np
import pytest
import tifffile
import zarr

from napari_biotensor.layers.loading.axis_layout import build_label_set_layout
from tests.support import images


def get_unit_names(layer):
    return [str(unit) for unit in layer.units]


def test_imagej_tiff_layer_has_its_voxel_size(open_path, tmp_path):
    metadata = {"axes": "ZYX", "spacing": 0.3, "unit": "micron"}
    tifffile.imwrite(
        tmp_path / "a.tif",
        images.make_noise((5, 9, 9)),
        imagej=True,
        resolution=(10, 10),
        metadata=metadata,
    )
    (layer,) = open_path(tmp_path / "a.tif")
    assert list(layer.scale) == pytest.approx([0.3, 0.1, 0.1])
    assert get_unit_names(layer) == ["micrometer"] * 3


def test_axis_with_unknown_scale_is_in_pixels(open_array):
    pixels = images.make_noise((4, 9, 9))
    (layer,) = open_array(pixels, "zyx", scale=[0, 100, 100], unit=["", "nm", "NM"])
    assert list(layer.scale) == [1, 0.1, 0.1]
    assert get_unit_names(layer) == ["pixel", "micrometer", "micrometer"]


@pytest.mark.parametrize(
    ("axes", "layer_count", "is_rgb"),
    [("TCZYXS", 1, True), ("TCZWYX", 1, False), ("TZWYXC", 3, False)],
)
def test_only_samples_axis_is_displayed_as_rgb(open_array, axes, layer_count, is_rgb):
    layers = open_array(images.make_noise((1, 1, 2, 40, 40, 3), "u1"), axes)
    assert (len(layers), layers[0].rgb) == (layer_count, is_rgb)


@pytest.mark.parametrize("shape", [(), (7,), (100_000,)])
def test_scalar_or_vector_is_displayed_as_one_row(open_array, shape):
    (layer,) = open_array(np.ones(shape, "f4"), "d"[: len(shape)])
    assert layer.level_shapes[0].tolist() == [1, *(shape or [1])]


def test_label_set_has_transform_of_its_image(open_path, tmp_path):
    calibration = {"scale": [30, 1, 2, 0.5, 0.5], "offset": [0, 0, 4, 10, 20]}
    store = images.write_ome_zarr(
        tmp_path / "a", images.make_noise((2, 2, 3, 64, 64)), "tczyx", **calibration
    )
    levels = [images.make_noise((2, 3, size, size), "u1") for size in (64, 32, 16)]
    images.add_label_set(store, "cells", levels, "tzyx")
    first, second, labels = open_path(store, "?open=with-labels")
    for name in ("scale", "translate", "units", "axis_labels"):
        assert (
            list(getattr(labels, name)) == list(getattr(first, name)) == list(getattr(second, name))
        )
    np.testing.assert_array_equal(labels.extent.world, first.extent.world)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_uploaded_labels_stay_on_their_frames_when_the_image_grows(
    start_server, tmp_path, frame_count
):
    pixels = images.make_noise((6, 40, 40))
    store = images.write_ome_zarr(tmp_path / "a.zarr", pixels[:frame_count], "tyx", unit=None)
    running = start_server(store, writable=True)
    labels = np.ones((frame_count, 40, 40), "u1")
    label_id = running.client.upload(labels, "cells", labels_of=running.get_array_id()).array_id
    zarr.open_array(store / "0").append(pixels[frame_count:])
    image, label_set = map(running.client.describe, (running.get_array_id(), label_id))
    time_axis = build_label_set_layout(label_set, image).axes[0]
    assert (image.shape[0], time_axis.size, time_axis.tensor_axis) == (6, frame_count, 0)
    assert (time_axis.scale, time_axis.offset) == (1, 0)
