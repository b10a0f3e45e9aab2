"""Playback over a slow link."""

import numpy as np
import pytest

from tests.support import images
from tests.support.window import get_displayed_pixels


@pytest.mark.parametrize(
    ("loop_mode", "expected_planes"),
    [("loop", [3, 4, 0, 1, 2, 3]), ("back_and_forth", [3, 4, 3, 2, 1, 0, 1]), ("once", [3, 4])],
)
def test_every_plane_is_drawn_and_exact(
    window, open_remote_path, tmp_path, loop_mode, expected_planes
):
    pixels = images.make_noise((5, 500, 500))
    path = images.write_ome_zarr(tmp_path / "a", pixels, "tyx", chunks=(1, 250, 250))
    _, (layer,) = open_remote_path(path, 20, 0.04)
    window.wait_until_loaded()
    frames = [(2, True)]

    def record_frame(_):
        plane = window.viewer.dims.current_step[0]
        frame = plane, np.array_equal(get_displayed_pixels(layer), pixels[plane])
        if frame != frames[-1]:
            frames.append(frame)

    window.canvas.canvas._scene_canvas.events.draw.connect(record_frame, position="last")
    window.canvas.dims.play(0, fps=60, loop_mode=loop_mode)
    window.wait_until(lambda: len(frames) > len(expected_planes))
    window.canvas.dims.stop()
    assert frames[1:][: len(expected_planes)] == [(plane, True) for plane in expected_planes]
