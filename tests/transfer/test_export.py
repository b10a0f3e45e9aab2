"""Every export, upload and offline copy is valid OME-Zarr or OME-TIFF, and reopens as it was."""

import numpy as np
import pytest
import tifffile
import zarr

import napari_biotensor as bt
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.core.metadata.ome_parsing import parse_channels
from tests.support import images
from tests.support.validation import assert_valid_ome_xml, assert_valid_ome_zarr

CHANNELS = [bt.Channel("DAPI"), bt.Channel("GFP", (0, 255, 0), (5, 90), False, inverted=True)]
LAYOUTS = {
    "channels": ("cyx", (2, 8, 9)),
    "RGB": ("yxs", (8, 9, 3)),
    "RGB with singleton axes": ("tczyxs", (1, 1, 1, 8, 9, 3)),
    "RGBA stack": ("tzyxs", (2, 3, 8, 9, 4)),
    "channels first": ("ctzyx", (2, 3, 4, 8, 9)),
    "custom axis": (("position", "z", "y", "x"), (2, 3, 8, 9)),
    **{f"{ndim} unnamed axes": (None, (2, 3, 4, 8, 9)[-ndim:]) for ndim in range(2, 6)},
}


@pytest.fixture
def running(start_server, tmp_path):
    (tmp_path / "data").mkdir()
    return start_server(
        tmp_path / "data", writable=True, allow_add=True, state_directory=tmp_path / "state"
    )


def reopen_file(client, path):
    (source_id,) = client.add_source(path).added
    return client.describe(source_id, metadata=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_upload_export_and_offline_copy_are_valid_and_lossless(
    running, tmp_path, monkeypatch, layout
):
    monkeypatch.setenv("BIOPB_TENSOR_URL", running.url)
    client, (dim_labels, shape) = running.client, LAYOUTS[layout]
    pixels = images.make_noise(shape, "u1")
    channels = CHANNELS if dim_labels in ("cyx", "ctzyx") else []
    info = client.upload(pixels, "a", dim_labels=dim_labels, channels=channels)
    label_shape = [
        1 if n == "c" else size for n, size in zip(info.dim_labels, shape, strict=True) if n != "s"
    ]
    label_set = client.upload(np.ones(label_shape, "u2"), "cells", labels_of=info.array_id)
    exported = bt.export(info.link, tmp_path / "a.ome.zarr")
    copy = bt.keep_offline(info.link)
    stores = [exported, bt.export(label_set.link, tmp_path / "b.ome.zarr"), copy.directory]
    uploads = list((tmp_path / "state").rglob("*.ome.zarr"))
    assert len(uploads) == 2
    for store in (*stores, *uploads):
        assert_valid_ome_zarr(store)
    copy.remove()
    reopened = reopen_file(client, exported)
    assert reopened.dim_labels == info.dim_labels
    assert list(parse_channels(reopened.metadata, "")) == channels
    np.testing.assert_array_equal(client.open(reopened.array_id), pixels, strict=True)


@pytest.mark.parametrize("dim_labels", [("x",), ("position", "c", "z", "y", "x")])
def test_axes_that_ome_zarr_lacks_are_announced_and_saved_as_plain_zarr(
    running, tmp_path, dim_labels
):
    pixels = images.make_noise((2,) * len(dim_labels))
    sizes = {"physical_scale": [0.5] * pixels.ndim, "physical_unit": "micrometer"}
    info = running.client.upload(pixels, "a", dim_labels=dim_labels, **sizes)
    with pytest.warns(bt.ExportWarning, match="plain Zarr"):
        path = bt.export(info.link, tmp_path / "a.ome.zarr")
    assert "ome" not in zarr.open_group(path).attrs
    reopened = reopen_file(running.client, path)
    assert (reopened.dim_labels, reopened.physical_scale) == (dim_labels, info.physical_scale)


def test_offline_copy_gives_a_label_set_as_many_levels_as_its_image(start_server, tmp_path):
    pixels = images.make_noise((64, 64))
    store = images.write_ome_zarr(
        tmp_path / "a.zarr", [pixels, pixels[::2, ::2], pixels[::4, ::4]], "yx"
    )
    images.add_label_set(store, "cells", pixels % 7, "yx")
    copy = bt.keep_offline(start_server(store).get_link())
    assert_valid_ome_zarr(copy.directory)
    np.testing.assert_array_equal(
        zarr.open_array(copy.directory / "labels/cells/2"), pixels[::4, ::4] % 7
    )
    copy.remove()


def test_level_with_a_fractional_factor_keeps_its_own_transform(start_server, tmp_path):
    levels = [images.make_noise((5, 60, 60)), images.make_noise((2, 24, 24))]
    store = images.write_ome_zarr(
        tmp_path / "a.zarr", levels, "zyx", scale=[1, 1, 1], offset=[10] * 3
    )
    group = zarr.open_group(store)
    multiscales = group.attrs["multiscales"]
    multiscales[0]["datasets"][1]["coordinateTransformations"][0]["scale"] = [2.5] * 3
    group.attrs["multiscales"] = multiscales
    running = start_server(store, allow_add=True)
    path = bt.export(running.get_link(), tmp_path / "b.ome.zarr", level=1, region="y=10:60")
    reopened = reopen_file(running.client, path)
    np.testing.assert_array_equal(running.client.open(reopened.array_id), levels[1][:, 4:])
    assert reopened.physical_scale == (2.5,) * 3
    assert get_transform(reopened).offset.tolist() == [10, 20, 10]


@pytest.mark.parametrize(
    ("dim_labels", "scale", "unit", "region"),
    [
        ("tyx", (5, 1, 1), ("s", "um", "um"), "t=2:4"),
        ("zyx", (1, 0.5, 0.5), "um", "z=2"),
        ("zyx", (0, 0, 0), "", "x=5:9"),
    ],
)
def test_ome_tiff_keeps_offsets(running, tmp_path, dim_labels, scale, unit, region):
    info = running.client.upload(
        np.ones((4, 16, 16), "u1"),
        "a",
        dim_labels=dim_labels,
        physical_scale=scale,
        physical_unit=unit,
    )
    as_zarr, as_tiff = (
        get_transform(
            reopen_file(running.client, bt.export(info.link, tmp_path / name, region=region))
        )
        for name in ("a.ome.zarr", "a.ome.tif")
    )
    assert as_zarr.offset.any() and as_tiff.select_axes(dim_labels).axes == as_zarr.axes
    assert_valid_ome_xml(tifffile.tiffcomment(tmp_path / "a.ome.tif"))


@pytest.mark.parametrize(
    ("dtype", "first_axis", "message"),
    [
        ("?", "z", "bool values as uint8"),
        ("f2", "z", "as float32"),
        ("i8", "z", "as int32"),
        ("u2", "wavelength", "'wavelength' as Z"),
    ],
)
def test_ome_tiff_says_what_it_cannot_hold_before_writing(
    running, tmp_path, dtype, first_axis, message
):
    pixels = images.make_noise((3, 8, 9), dtype, max_value=2)
    sizes = {"physical_scale": (10, 1, 1), "physical_unit": ("nm", "um", "um")}
    info = running.client.upload(pixels, "a", dim_labels=(first_axis, "y", "x"), **sizes)
    with pytest.raises(bt.ExportWarning, match=message):  # The tests turn warnings into errors.
        bt.export(info.link, tmp_path / "a.ome.tif")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "state"]
    with pytest.warns(bt.ExportWarning):
        reopened = reopen_file(running.client, bt.export(info.link, tmp_path / "a.ome.tif"))
    assert reopened.dim_labels[-3].lower() == first_axis
    assert ("PhysicalSizeZ=" in tifffile.tiffcomment(tmp_path / "a.ome.tif")) == (first_axis == "z")
    np.testing.assert_array_equal(
        np.squeeze(running.client.open(reopened.array_id)), pixels, strict=True
    )


def test_ome_tiff_that_another_program_recalibrated_has_the_new_pixel_size(running, tmp_path):
    sizes = {"physical_scale": (0.5, 0.5), "physical_unit": "um"}
    info = running.client.upload(np.ones((8, 9), "u1"), "a", dim_labels="yx", **sizes)
    path = bt.export(info.link, tmp_path / "a.ome.tif")
    xml = tifffile.tiffcomment(path).replace('PhysicalSizeX="0.5"', 'PhysicalSizeX="0.7"')
    tifffile.tiffcomment(path, xml.encode())
    assert reopen_file(running.client, path).physical_scale[-1] == 0.7


@pytest.mark.parametrize("region", ["y=0:2,y=4:6", "0:2,y=4:6", "x=1,2"])
def test_region_that_names_an_axis_twice_is_refused(running, tmp_path, region):
    info = running.client.upload(np.ones((8, 8), "u1"), "a", dim_labels="yx")
    with pytest.raises(bt.InvalidRequestError, match="at most one for each"):
        bt.export(info.link, tmp_path / "a.ome.tif", region=region)
