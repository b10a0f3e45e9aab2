"""Reviewing a plate in a real window."""

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt

from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support import images
from tests.support.window import drop_on_widget

VALUES = {"A/1/0": 25, "A/1/1": 25, "A/3/0": 200, "A/3/1": 200, "B/1/0": 100, "B/1/1": 50}


@pytest.fixture
def plate_path(tmp_path):
    fields = {name: np.full((1, 60, 60), value, "u1") for name, value in VALUES.items()}
    window = {"omero": {"channels": [{"window": {"start": 0, "end": 200}, "color": "FFFFFF"}]}}
    path = tmp_path / "data/screen.zarr"
    images.write_plate(path, fields, "cyx", columns=[1, 2, 3], scale=[1, 2, 2], attributes=window)
    images.add_label_set(path / "B/1/1", "nuclei", np.eye(60, dtype="u1"), "yx", scale=[2, 2])
    return path


def get_field_gray(window, index):
    layout = get_viewer_controller(window.viewer).members.view.layout
    return window.get_color_at(*(2 * (layout.starts[index] + (10, 40))))[0]


@pytest.mark.parametrize("route", ["row", "link", "path"])
def test_plate_opens_with_one_contrast(window, start_server, plate_path, route):
    if route == "path":
        window.viewer.open(plate_path, plugin=PLUGIN_NAME)
    elif route == "link":
        server = start_server(plate_path)
        source_id = server.client.sources("screen")[0].source_id
        drop_on_widget(window.canvas, urls=[f"{server.url}/{source_id}"])
    else:
        window.enter_address(start_server(plate_path.parent).url)
        assert window.get_row("screen.zarr").detail == "3 wells × 2 fields"
        window.click_row("screen.zarr", double_click=True)
    assert [layer.name for layer in window.wait_for_layers(2)] == ["screen", "nuclei"]
    members = get_viewer_controller(window.viewer).members
    window.wait_until(lambda: members.view)
    assert [get_field_gray(window, index) for index in (0, 2)] == pytest.approx([32, 255], abs=1)
    assert [[name for name, _ in header.list_labels()] for header in members.headers] == [
        ["A", "B"],
        ["1", "2", "3"],
    ]


def test_grid_goes_to_wells_and_opens_a_field(window, plate_path):
    window.viewer.open(plate_path, plugin=PLUGIN_NAME)
    panel, members = window.dock.plate_panel, get_viewer_controller(window.viewer).members
    window.wait_until(panel.isVisible)
    grid, canvas = panel.well_grid, window.canvas.canvas.native
    position = grid.get_cell_rect((0, 0)).center().toPoint()
    window.qtbot.mouseClick(grid, Qt.MouseButton.LeftButton, pos=position)
    zoom = window.viewer.scene.camera.zoom
    for key, well in [(Qt.Key.Key_Right, "A3"), (Qt.Key.Key_Right, "B1"), (Qt.Key.Key_Up, "A1")]:
        window.qtbot.keyClick(grid, key)
        window.grab_frame()
        for field, fraction in enumerate([0.25, 0.75]):
            window.qtbot.mouseMove(
                canvas, QPoint(int(canvas.width() * fraction), canvas.height() // 2)
            )
            text = f"Well {well}, field {field}"
            window.wait_until(lambda text=text: members.status_label.text() == text)
    assert window.viewer.scene.camera.zoom == zoom
    assert members.status_label.width() > 50
    window.qtbot.keyClick(grid, Qt.Key.Key_Down)
    window.click_button(panel.open_button)
    assert np.unique(np.asarray(window.wait_for_layers(3)[-1].data)).tolist() == [100]
    window.wait_until(panel.isHidden)
    window.viewer.layers.pop()
    window.wait_until(panel.isVisible)
