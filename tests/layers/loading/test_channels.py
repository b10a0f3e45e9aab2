"""The initial visibility of channels."""

from tests.support import images


def test_only_three_of_many_channels_are_visible_and_read(open_array, upstream):
    layers = open_array(images.make_noise((40, 30, 30)), "cyx", chunk=(1, 30, 30))
    assert (len(layers), sum(layer.visible for layer in layers)) == (40, 3)
    assert upstream.count_requests("chunk") == 3
