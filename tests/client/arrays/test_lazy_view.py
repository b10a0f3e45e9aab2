"""Basic indexing of lazy arrays, compared with NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import napari_biotensor as bt


@pytest.fixture
def opened_volume(volume):
    return bt.open(volume[0]), volume[1]


@settings(max_examples=150)
@given(data=st.data())
def test_basic_indexing_matches_numpy(opened_volume, data):
    array, expected = opened_volume
    for _ in range(2):
        key = data.draw(numpy_strategies.basic_indices(expected.shape, allow_newaxis=True))
        array, expected = array[key], np.asarray(expected[key])
        assert array.shape == expected.shape
        np.testing.assert_array_equal(np.asarray(array), expected, strict=True)
        np.testing.assert_array_equal(array.compute(), expected, strict=True)
