"""Validation of the descriptors that a server sends."""

import pytest

import napari_biotensor as bt
from tests.support.images import make_noise


def test_level_whose_shape_contradicts_its_factors_is_dropped(upstream):
    pixels = make_noise((400, 400))
    stored_levels = [((1, 1), pixels), ((2, 2), pixels[::2, ::2]), ((3, 3), pixels[::4, ::4])]
    upstream.add_tensor("factors", pixels, "yx", native=stored_levels)
    levels = bt.connect(upstream.url).pyramid("factors")
    assert [level.shape for level in levels] == [(400, 400), (200, 200)]


@pytest.mark.parametrize(
    "invalid_fields",
    [{"dtype": "|O"}, {"shape": [2**40] * 3}, {"metadata_json": "{"}, {"chunk_shape": [0, 1, 1]}],
)
def test_invalid_descriptor_is_rejected(upstream, invalid_fields):
    link = upstream.add_tensor("a", make_noise((4, 20, 20)), "zyx", chunk=(1, 20, 20))
    descriptor = upstream.tensors["a"].build_descriptor()
    for name in invalid_fields:
        descriptor.ClearField(name)
    descriptor.MergeFrom(type(descriptor)(**invalid_fields))
    upstream.tensors["a"].build_descriptor = lambda: descriptor
    with pytest.raises(bt.IncompatibleServerError):
        bt.open(link)
