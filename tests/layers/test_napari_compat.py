"""One test for each private or undocumented napari behaviour that the plugin depends on."""

import numpy as np
from napari.plugins import io
from napari.utils._proxies import PublicOnlyProxy

from napari_biotensor.layers import napari_compat
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from tests.support import images


def test_reader_finds_the_viewer_and_the_arguments_of_open(viewer, monkeypatch):
    callers = []

    def read_data(*_, **__):
        callers.append(napari_compat.find_reader_caller())
        return [(np.ones((2, 2), "u1"),)], None

    monkeypatch.setattr(io, "read_data_with_plugins", read_data)
    viewer.open("grpc://127.0.0.1/a", plugin="napari-biotensor", layer_type="labels", opacity=0.5)
    arguments, paths = {"opacity": 0.5}, ["grpc://127.0.0.1/a"]
    assert callers == [napari_compat.ReaderCaller(viewer, False, "labels", arguments, paths)]
    assert napari_compat.find_reader_caller().viewer is None


def test_proxy_is_unwrapped_and_the_viewer_keeps_its_layer_manager(viewer):
    assert napari_compat.unwrap_proxy(PublicOnlyProxy(viewer)) is viewer
    assert get_layer_manager(PublicOnlyProxy(viewer)) is get_layer_manager(viewer)


def test_callback_runs_before_napari_slices(viewer):
    layer = viewer.add_image(np.ones((3, 4, 5)))
    calls = []

    def record_callback():
        calls.append("callback")

    layer.events.set_data.connect(lambda _: calls.append("sliced"))
    napari_compat.connect_before_slicing(viewer.dims.events.ndisplay, record_callback)
    viewer.dims.ndisplay = 3
    assert calls[:2] == ["callback", "sliced"]


def test_reslicing_updates_a_layer_that_missed_a_slider_move(viewer):
    layer = viewer.add_image(np.arange(3)[:, None, None] * np.ones((3, 4, 5)))
    with viewer.dims.events.blocker_all():
        viewer.dims.set_current_step(0, 2)
    assert layer.get_value((2, 0, 0)) == 1
    napari_compat.reslice_layers(viewer)
    assert layer.get_value((2, 0, 0)) == 2


def test_multiscale_labels_layer_accepts_a_single_level(viewer):
    levels = [np.ones((2, 8, 8), "u1"), np.ones((2, 4, 4), "u1")]
    layer = viewer.add_labels(levels, multiscale=True)
    napari_compat.set_layer_levels(layer, levels[:1], multiscale=True)
    assert (layer.ndim, layer.level_shapes.tolist()) == (3, [[2, 8, 8]])


def test_view_is_rounded_to_tiles_and_not_to_dask_blocks(open_path, tmp_path):
    (layer,) = open_path(images.write_sparse_zarr(tmp_path / "a", (8192, 8192)))
    assert min(layer.data[0].chunksize) >= 1024
    layer._update_draw(1, np.array([[2100, 2100], [2500, 2500]]), (800, 800))
    assert layer.corner_pixels.tolist() == [[2048, 2048], [2559, 2559]]
