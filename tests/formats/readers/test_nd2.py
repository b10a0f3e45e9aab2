"""Tests for the ND2 reader."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.formats.factories import vendors
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels, to_approx
from tests.support.images import make_noise


def test_position_is_a_tensor_with_channels_and_measured_interval(data_directory, serve_images):
    frames = make_noise((6, 9, 7, 2))
    loops = [vendors.make_time_loop(3, 1000.0, 1500.0), vendors.make_position_loop(["A1", "B1"])]
    channels = [("DAPI", 0xFF0000), ("RFP", 0x0000FF)]
    vendors.write_nd2(data_directory / "a.nd2", frames, loops, channels, pixel_size=0.5)
    _, second = serve_images().values()
    assert_array_equal(np.squeeze(second.pixels), np.moveaxis(frames[1::2], -1, 1))
    assert [(channel.name, channel.color) for channel in second.channels] == [
        ("DAPI", (0, 0, 255)),
        ("RFP", (255, 0, 0)),
    ]
    assert second.pixel_sizes == to_approx({"t": 1.5, "y": 0.5, "x": 0.5})
    assert second.offsets[-2:] == [5 - 0.5 * 4, 100 - 0.5 * 3]


def test_stack_from_the_top_down_is_flipped(data_directory, serve_image):
    loop = vendors.make_z_loop(3, 2.0)
    loop["uLoopPars"]["iType"] = 4
    vendors.write_nd2(data_directory / "a.nd2", make_noise((3, 9, 7, 1)), [loop])
    assert serve_image().transform.matrix[0, 0] == -2


@pytest.mark.parametrize("is_compressed", [False, True])
def test_rgb_frames_with_padded_rows_are_read(tmp_path, is_compressed):
    frames, loops = make_noise((3, 9, 7, 3), "u1"), [vendors.make_z_loop(3, 2.0)]
    vendors.write_nd2(tmp_path / "a.nd2", frames, loops, is_compressed=is_compressed)
    assert_array_equal(read_pixels(tmp_path / "a.nd2"), frames[..., ::-1])


@pytest.mark.parametrize("is_compressed", [False, True])
def test_missing_frame_is_an_error_and_shifts_no_other(tmp_path, is_compressed):
    frames, loops = make_noise((3, 9, 8, 1)), [vendors.make_z_loop(3, 2.0)]
    path = tmp_path / "a.nd2"
    vendors.write_nd2(path, frames, loops, is_compressed=is_compressed, missing_frames=[1])
    level = open_dataset(path).tensors[0].levels[0]
    assert_array_equal(level.read_box(np.s_[2:3, 0:9, 0:8]), frames[2:, ..., 0])
    with pytest.raises(bt.ReadError, match="never written"):
        level.read_box(np.s_[1:2, 0:9, 0:8])
