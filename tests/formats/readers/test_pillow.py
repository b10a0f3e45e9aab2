"""Tests for the reader of BMP, GIF, Netpbm and other pictures."""

import numpy as np
import pytest
from PIL import Image

import napari_biotensor as bt
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels
from tests.support.images import make_noise


@pytest.mark.parametrize(("magic", "max_value"), [("P5", 255), ("P5", 65535), ("P2", 65535)])
def test_netpbm_keeps_its_stored_values(tmp_path, magic, max_value):
    pixels = make_noise((5, 7), "u1" if max_value == 255 else "u2", max_value=max_value)
    data = pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    if magic == "P2":
        data = " ".join(map(str, pixels.flat)).encode()
    (tmp_path / "a.pgm").write_bytes(f"{magic} 7 5 {max_value}\n".encode() + data)
    assert_array_equal(read_pixels(tmp_path / "a.pgm"), pixels)


@pytest.mark.parametrize("header", [b"P5 2 2 4095", b"P5 2 2 100", b"P6 2 2 65535"])
def test_netpbm_that_pillow_would_rescale_is_refused(tmp_path, header):
    (tmp_path / "a.pgm").write_bytes(header + b"\n" + bytes(24))
    with pytest.raises(bt.ReadError, match="maximum value"):
        open_dataset(tmp_path / "a.pgm")


@pytest.mark.parametrize("name", ["a.bmp", "a.gif", "a.tga"])
def test_color_palette_is_applied(tmp_path, name):
    indices, palette = make_noise((5, 7), "u1"), make_noise((256, 3), "u1")
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / name)
    assert_array_equal(read_pixels(tmp_path / name), palette[indices])


def test_each_frame_of_an_animation_has_its_own_palette(tmp_path):
    gray = make_noise((5, 7), "u1")
    colored = Image.new("RGB", (7, 5), (200, 10, 30))
    Image.fromarray(gray).save(tmp_path / "a.gif", save_all=True, append_images=[colored])
    assert_array_equal(read_pixels(tmp_path / "a.gif"), [np.dstack([gray] * 3), colored])


def test_colored_frame_of_a_gray_animation_is_refused(tmp_path):
    gray = np.arange(256, dtype="u1").reshape(16, 16)
    colored = Image.new("RGB", (16, 16), (200, 0, 0))
    Image.fromarray(gray).save(
        tmp_path / "a.gif", save_all=True, append_images=[colored], optimize=False
    )
    with pytest.raises(bt.ReadError, match=r"Frame 1 of a\.gif has colors"):
        read_pixels(tmp_path / "a.gif")
