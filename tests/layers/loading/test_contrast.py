"""Sampled contrast limits, and the cost of the sample."""

import numpy as np
import pytest

from napari_biotensor.layers.loading.layer_data import open_layers
from tests.support import images


def test_contrast_ignores_dim_first_plane_and_hot_pixel(open_array):
    pixels = images.make_noise((9, 200, 200), max_value=1000)
    pixels[0] //= 100
    pixels[4, 7, 7] = 60_000
    (layer,) = open_array(pixels, "zyx", chunk=(1, 200, 200))
    assert layer.contrast_limits == pytest.approx([0, 1000], abs=10)
    assert layer.contrast_limits_range == [0, 65535]


@pytest.mark.parametrize(
    "values", [[-5, -1], [np.nan, 2], [np.nan] * 2, [7, 7], [0, 0], [-np.inf, np.inf]]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:napari")
def test_contrast_limits_are_finite_and_increasing(open_array, values):
    (layer,) = open_array(np.tile(np.float32(values), (20, 10)), "yx")
    low, high = layer.contrast_limits
    assert np.isfinite([low, high]).all() and low < high


def test_contrast_of_long_time_series_reads_at_most_four_planes(open_array, upstream):
    pixels = np.broadcast_to(images.make_noise((512, 512)), (100_000, 512, 512))
    open_array(pixels, "tyx", chunk=(1, 512, 512))
    assert upstream.count_requests("chunk") <= 4


def test_contrast_is_the_same_from_a_local_and_a_remote_server(
    viewer, open_path, start_remote_server, tmp_path
):
    path = images.write_ome_zarr(tmp_path / "a", images.make_noise((5, 701, 903)), "zyx")
    (local_layer,) = open_path(path)
    proxy, client = start_remote_server(path)
    proxy.take_byte_counts()
    info = client.describe(client.tensors()[0].array_id, metadata=True)
    (request,) = open_layers(client, info, client.connection.link)
    assert list(request.tensor.contrasts[0].limits) == local_layer.contrast_limits
    assert proxy.take_byte_counts()[0] < info.nbytes / 20
