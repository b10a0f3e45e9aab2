"""The canvas shows each pixel where, and in the color that, its file states."""

import numpy as np
import pytest
import tifffile

from tests.formats.factories import containers
from tests.support import images


def test_turned_and_flipped_pyramid_is_drawn_at_its_world_position(
    window, open_remote_path, tmp_path
):
    pixels = np.full((1500, 2400), 10, "u1")
    pixels[100:300, 2000:2200] = 250
    to_world = {"type": "affine", "affine": [[0, -1, 5000], [-1, 0, -70]]}
    path = containers.write_ome_zarr_06(
        tmp_path / "a.zarr", pixels, "yx", [2, 1], to_world, (256, 256)
    )
    _, (layer,) = open_remote_path(path)
    assert layer.multiscale and window.get_color_at(2900, -470) == [255] * 3
    window.viewer.scene.camera.center, window.viewer.scene.camera.zoom = (3000.5, -269), 20
    window.wait_until(lambda: layer.data_level == 0)
    window.wait_until_loaded()
    corners = [window.get_color_at(y, x)[0] for y in (3000.2, 3000.8) for x in (-269.3, -268.7)]
    assert corners == [255, 0, 0, 0]


def test_lookup_table_gives_each_value_its_own_color(window, open_remote_path, tmp_path):
    table = images.make_noise((3, 256), "u2", max_value=256)
    values = np.array([[0, 1, 2], [128, 254, 255]], "u1")
    tifffile.imwrite(
        tmp_path / "a.tif", values, imagej=True, photometric="palette", colormap=table * 256
    )
    open_remote_path(tmp_path / "a.tif")
    for index, value in np.ndenumerate(values):
        assert window.get_color_at(*index) == pytest.approx(table[:, value].tolist(), abs=1)


def test_stopped_acquisition_opens_on_a_written_plane_and_marks_the_others(
    window, open_remote_path, tmp_path
):
    path = images.write_ome_tiff(tmp_path / "a.ome.tif", images.make_noise((2, 40, 40)), "TYX")
    tifffile.tiffcomment(
        path, tifffile.tiffcomment(path).replace('SizeT="2"', 'SizeT="9"').encode()
    )
    open_remote_path(path)
    window.wait_until_loaded()
    assert window.viewer.dims.current_step[0] == 1 and window.indicator.isHidden()
    window.viewer.dims.set_current_step(0, 6)
    window.wait_until(lambda: "was never acquired" in window.indicator.error_text)
    assert not window.grab_frame().any()
    window.viewer.dims.set_current_step(0, 0)
    window.wait_until(window.indicator.isHidden)


@pytest.mark.parametrize("is_rolled_first", [False, True])
@pytest.mark.parametrize(
    ("plane", "expected_order"), [([[0, 1], [-1, 0]], (0, 1, 2)), ([[-1, 0], [0, 1]], (2, 0, 1))]
)
def test_side_view_is_refused_only_for_a_turned_stack(
    window, open_remote_path, tmp_path, plane, expected_order, is_rolled_first
):
    to_world = {"type": "affine", "affine": [[1, 0, 0, 0], *([0, *row, 0] for row in plane)]}
    pixels = images.make_noise((8, 30, 40))
    path = containers.write_ome_zarr_06(tmp_path / "a.zarr", pixels, "zyx", [1, 1, 1], to_world)
    if is_rolled_first:
        window.viewer.add_image(np.zeros((2, 2, 2)), visible=False)
        window.viewer.dims.roll()
    open_remote_path(path)
    if not is_rolled_first:
        window.viewer.dims.roll()
    window.wait_until_loaded()
    assert window.viewer.dims.order == expected_order and window.grab_frame().any()
