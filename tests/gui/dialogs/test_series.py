"""Opening files as a series, from the dock and from napari's menu."""

import pytest
from numpy.testing import assert_array_equal

from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support import images

PIXELS = images.make_noise((3, 2, 20, 30))


@pytest.fixture
def directory(tmp_path):
    return images.write_series(tmp_path / "run", PIXELS, "img {0}_z{1}.tif")


def test_proposal_is_corrected_opened_and_forgotten(window, directory):
    (directory / "img 2_z2.tif").unlink()
    window.enter_address(directory)
    window.wait_for_row("img 1_z1.tif")
    window.click_row("run")
    window.choose_action(window.dock.selection_menu, "Open as series…")
    dialog = window.dialog
    window.wait_until(dialog.buttons["Open"].isEnabled)
    assert dialog.pattern_field.text() == "img {index}_z{z}.tif"
    window.type_text(dialog.pattern_field, "img {t}_z{z}.tif", press_enter=False)
    window.wait_until(dialog.buttons["Open"].isEnabled)
    assert "3 time points: 1, 2, 3" in dialog.message_label.text()
    assert "img 2_z2.tif" in dialog.message_label.text()
    window.click_button(dialog.buttons["Open"])
    (layer,) = window.wait_for_layers(1)
    assert_array_equal(layer.data[2], PIXELS[2])
    window.wait_for_notification("lacks img 2_z2.tif")
    window.click_row("img {t}_z{z}.tif")
    window.choose_action(window.dock.selection_menu, "Forget series")
    window.wait_until(lambda: "img {t}_z{z}.tif" not in window.get_row_names())


def test_open_files_as_stack_takes_only_the_selection(window, directory):
    paths = [directory / f"img {t}_z{z}.tif" for t in (3, 2) for z in (1, 2)]
    window.canvas._qt_open(list(map(str, paths)), stack=True, plugin=PLUGIN_NAME)
    assert_array_equal(window.wait_for_layers(1)[0].data, PIXELS[1:])
