"""Tests for excluding associated images from the tensors and levels of a slide."""

import numpy as np

from tests.formats.factories import slides
from tests.support.images import make_noise


def test_svs_label_and_macro_are_neither_tensors_nor_levels(data_directory, serve_image):
    pixels = make_noise((64, 96, 3), "u1")
    extra_pages = [(text, pixels[::4, ::4] // 2, {}) for text in ("label 24x16", "macro 24x16")]
    slides.write_svs(data_directory / "a.svs", [pixels, pixels[::2, ::2]], extra_pages)
    assert [level.shape for level in serve_image().levels] == [(64, 96, 3), (32, 48, 3)]


def test_ndpi_macro_is_not_a_level(data_directory, serve_image):
    pixels = np.full((64, 128, 3), 200, "u1")
    pages = [(pixels, 20), (pixels[::2, ::2], 10), (pixels[::4, ::4], -1)]
    slides.write_ndpi(data_directory / "a.ndpi", pages)
    assert [level.shape for level in serve_image().levels] == [(64, 128, 3), (32, 64, 3)]
