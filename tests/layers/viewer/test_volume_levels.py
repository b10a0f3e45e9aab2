"""The level that is displayed in 3-D."""

import numpy as np

from napari_biotensor.layers.viewer import volume_levels
from tests.support import images


def test_3d_shows_finest_level_within_budget_and_2d_restores_pyramid(
    open_path, viewer, tmp_path, monkeypatch
):
    monkeypatch.setattr(volume_levels, "get_volume_budget", lambda: 8 * 2**20)
    store = images.write_sparse_zarr(tmp_path / "a", (6, 4096, 2048), "zyx", scale=[2, 0.5, 0.5])
    (layer,) = open_path(store)
    initial_level_shapes = layer.level_shapes.tolist()
    initial_extent = layer.extent.world
    viewer.dims.ndisplay = 3
    assert layer.visible and layer._data_view.shape == (6, 1024, 512)
    np.testing.assert_array_equal(layer.extent.world, initial_extent)
    viewer.dims.ndisplay = 2
    assert layer.visible and layer.level_shapes.tolist() == initial_level_shapes


def test_3d_preserves_axes_of_label_pyramid_whose_finest_level_fits(open_path, viewer, tmp_path):
    pixels = images.make_noise((4, 60, 60), "u1")
    store = images.write_ome_zarr(tmp_path / "a", [pixels, pixels[:, ::2, ::2]], "zyx")
    (layer,) = open_path(store, "?open=as-labels")
    viewer.dims.ndisplay = 3
    np.testing.assert_array_equal(layer._data_view, pixels)


def test_3d_downsamples_z_if_no_level_fits(open_path, viewer, tmp_path):
    (layer,) = open_path(images.write_sparse_zarr(tmp_path / "a", (2100, 32, 32), "zyx"))
    viewer.dims.ndisplay = 3
    assert layer._data_view.shape == (1050, 32, 32)
