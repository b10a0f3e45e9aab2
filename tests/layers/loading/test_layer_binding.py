"""The pyramid levels of a bound layer."""

import numpy as np


def test_level_with_downsampled_z_shows_block_that_contains_plane(open_array):
    pixels = np.broadcast_to(np.arange(8, dtype="u1")[:, None, None], (8, 64, 64))
    native_levels = [((1, 1, 1), pixels), ((4, 4, 4), pixels[::4, ::4, ::4])]
    (layer,) = open_array(pixels, "zyx", native=native_levels)
    assert np.asarray(layer.data[1])[:, 0, 0].tolist() == [0, 0, 0, 0, 4, 4, 4, 4]
