"""A tensor for the indexing tests."""

import pytest

from tests.support.images import make_noise


@pytest.fixture
def volume(upstream):
    """The link to a tensor with partial chunks at the end of each axis, and its pixels."""
    pixels = make_noise((5, 11, 13))
    return upstream.add_tensor("small", pixels, "zyx", chunk=(2, 4, 5)), pixels
