"""Downsampling, compared with a reference implementation of the protocol."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_strategies

from napari_biotensor.core.downsampling import downsample_array
from tests.support import reference


@given(
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "?"]).flatmap(
        lambda dtype: np_strategies.arrays(dtype, (3, 9, 10))
    ),
    st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 3),
    st.sampled_from(["area", "nearest"]),
)
def test_downsample_array_matches_reference_implementation(pixels, factors, method):
    expected = reference.downsample_reference(pixels, factors, method)
    np.testing.assert_array_equal(downsample_array(pixels, factors, method), expected, strict=True)
