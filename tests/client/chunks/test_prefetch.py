"""Prediction and prefetching of a viewer's next reads."""

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.client.chunks.prefetch import MAX_PREFETCH_STEPS, AccessPredictor
from tests.support.images import make_noise
from tests.support.servers import wait_until


def make_ranges(c, z, x=0):
    return range(c, c + 1), range(z, z + 1), range(100), range(x, x + 100)


@pytest.mark.parametrize(
    ("read_positions", "expected_positions"),
    [
        ([(0, 3), (0, 2)], [(0, 1), (0, 0)]),
        ([(0, 17), (1, 17), (0, 18), (1, 18)], [(1, 19)]),
        ([(0, 3), (0, 3, 40)], [(0, 3, 80), (0, 3, 120)]),
        ([(0, 3), (1, 3)], []),
        ([(0, 3), (0, 13)], []),
        ([(0, 3), (0, 3, 500)], []),
    ],
    ids=["backwards", "two channels", "pan", "next channel", "jump", "far pan"],
)
def test_predictor_extrapolates_slider_steps_and_pans(read_positions, expected_positions):
    predictor = AccessPredictor((2, 20, 100, 900), plane_axes=(2, 3), channel_axis=0)
    predictions = [predictor.predict_next(make_ranges(*position)) for position in read_positions]
    assert predictions[-1] == [make_ranges(*position) for position in expected_positions]


def test_next_planes_are_prefetched_exactly_once(upstream):
    pixels = make_noise((40, 9, 9))
    array = bt.open(upstream.add_tensor("a", pixels, "tyx", chunk=(1, 9, 9)))
    np.asarray(array[0])
    np.asarray(array[1])
    expected_count = 2 + MAX_PREFETCH_STEPS
    wait_until(lambda: upstream.count_requests("chunk") == expected_count)
    np.testing.assert_array_equal(array[:expected_count], pixels[:expected_count])
    assert upstream.count_requests("chunk") == expected_count
