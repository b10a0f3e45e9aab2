"""Correcting a label set with the mouse."""

import numpy as np
import pytest
import zarr
from napari.settings import get_settings
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication

from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.gui.napari_compat import get_main_window
from napari_biotensor.layers.editing.journal import get_journal_directory
from tests.support import servers
from tests.support.proxy import run_proxy

SIZE = 12_000


@pytest.fixture
def path(make_window, tmp_path):
    """An image on the bundled server. Its set "cells" has the label 4, and far away the label 9."""
    path = tmp_path / "slide.zarr"
    zarr.create_array(
        path, shape=(2, SIZE, SIZE), chunks=(1, 2048, 2048), dtype="u1", dimension_names="zyx"
    )
    client = get_default_services().local_server.serve_path(str(path)).client
    image_id = client.tensors("slide.zarr")[0].array_id
    first = client.upload(
        np.full((1, 5, 5), 9, "u1"), "first", labels_of=image_id, corner=(1, 11_000, 0)
    )
    patch = np.full((1, 200, 200), 4, "u1")
    client.upload(patch, "cells", labels_of=image_id, corner=(0, 900, 900), base=first.array_id)
    client.discard(first.array_id)
    return path


def open_image(window, path):
    layers = window.viewer.open(path, plugin="napari-biotensor")
    window.viewer.dims.set_point(0, 0)
    look_at(window, 1000, 1000)
    return layers


def look_at(window, y, x):
    camera = window.viewer.scene.camera
    camera.center, camera.zoom = (y, x), 1


def start_editing(window):
    window.trigger_menu("Layers", "Annotate", "Edit labels")
    return wait_for_paintable_layer(window)


def wait_for_paintable_layer(window):
    """Wait until the view is covered, and the label set under it is hidden."""
    *_, base_layer, layer = window.viewer.layers
    window.qtbot.wait(150)
    window.wait_until(lambda: layer.editable and not base_layer.visible)
    return layer


def read_labels(name, index):
    client = get_default_services().local_server.get_client()
    (entry,) = [tensor for tensor in client.tensors() if tensor.array_id.endswith(f"/{name}")]
    return np.asarray(client.open(entry.array_id)[index]).tolist()


def close_by_menu(window, button_text):
    def click_button():
        box = QApplication.activeModalWidget()
        next(button for button in box.buttons() if button.text() == button_text).click()

    QTimer.singleShot(0, click_button)
    get_main_window(window.viewer).close(confirm_need=True)


def test_strokes_in_two_regions_survive_a_restart_and_are_saved_as_a_version(make_window, path):
    window = make_window()
    open_image(window, path)
    layer = start_editing(window)
    window.drag_on_canvas((800, 900), (800, 950), (800, 1000))
    assert layer.name == "* Edit cells"
    look_at(window, 9000, 7000)
    wait_for_paintable_layer(window)
    window.qtbot.keyClick(window.canvas.canvas.native, Qt.Key.Key_M)
    window.drag_on_canvas((9000, 7000), (9050, 7000))
    window.viewer.close()
    get_default_services().local_server.stop()

    window = make_window()
    open_image(window, path)
    window.answer_notification("cells has edits that were never saved", "Restore")
    layer = wait_for_paintable_layer(window)
    assert layer.get_value((0, 800, 950), world=True) == 10
    window.answer_notification("cells has unsaved edits", "Save as new version")
    window.wait_for_notification("Saved as cells v2")
    assert [layer.name for layer in window.viewer.layers][1:] == ["cells v2", "Edit cells v2"]
    assert read_labels("cells v2", np.s_[0, 800, 890:1011:20]) == [0, *[10] * 5, 0]
    assert read_labels("cells v2", np.s_[:, 9025, 7000]) == [11, 0]
    assert read_labels("cells v2", np.s_[0, 1000, 1000]) == 4
    assert read_labels("cells", np.s_[0, 800, 950]) == 0


def test_erased_pixels_are_hidden_and_undo_leaves_nothing_to_save(window, path):
    open_image(window, path)
    layer = start_editing(window)
    background, color = (window.get_color_at(y, 1000) for y in (800, 1000))
    layer.mode = "erase"
    window.drag_on_canvas((1000, 950), (1000, 1050))
    assert window.get_color_at(1000, 1000) == background != color
    window.qtbot.keyClick(
        window.canvas.canvas.native, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier
    )
    window.answer_notification("Editing cells.", "Stop editing")
    assert [other.visible for other in window.viewer.layers] == [True, True]
    assert window.get_notification_texts() == []


def test_each_plane_has_its_own_edits_and_an_overview_cannot_be_painted(window, path):
    open_image(window, path)
    layer = start_editing(window)
    window.viewer.dims.set_point(0, 1)
    assert not layer.editable
    wait_for_paintable_layer(window)
    window.drag_on_canvas((1000, 950), (1000, 1050))
    window.viewer.reset_view()
    window.wait_for_notification("Zoom in to paint")
    assert not layer.editable
    window.choose_action(window.dock.layer_menu, "Upload layer…")
    window.wait_for_notification("Saved as cells v2")
    assert read_labels("cells v2", np.s_[:, 1000, 1000]) == [4, 10]
    window.enter_address(path.parent)
    for name in ("slide.zarr", "cells"):
        window.expand_row(name)
    window.wait_for_row("cells v2")


def test_closing_asks_and_can_save(window, path, monkeypatch):
    monkeypatch.setattr(get_settings().application, "confirm_close_window", False)
    open_image(window, path)
    start_editing(window)
    window.drag_on_canvas((800, 900), (800, 1000))
    main_window = get_main_window(window.viewer)
    close_by_menu(window, "Cancel")
    assert main_window.isVisible()
    main_window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose, on=False)
    with monkeypatch.context() as patch:
        patch.setattr(type(main_window), "closeEvent", lambda *_: None)  # The fixture closes it.
        close_by_menu(window, "Save as new version")
        window.wait_until(main_window.isHidden)
    main_window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    main_window.show()
    assert read_labels("cells v2", np.s_[0, 800, 950]) == 10


@pytest.fixture
def edited_server(window, start_server, data_directory):
    """A server whose label set has edits that `window` has abandoned."""
    running = start_server(data_directory, writable=True, token=None)
    window.viewer.open(running.get_link("cells") + "?open=with-labels", plugin="napari-biotensor")
    start_editing(window)
    window.drag_on_canvas((10, 10), (20, 20))
    window.viewer.layers.clear()
    window.answer_notification("never saved", "Dismiss")
    return running


def test_edits_are_offered_at_another_address_of_their_server_and_can_be_discarded(
    window, edited_server
):
    running = edited_server
    with run_proxy(running.server.link.port) as proxy:
        window.viewer.open(
            f"{proxy.url}/{running.get_array_id('cells')}", plugin="napari-biotensor"
        )
        window.answer_notification("nuclei has edits that were never saved", "Discard…")
        window.answer_notification("cannot be undone", "Discard")
        window.wait_until(lambda: not list(get_journal_directory().iterdir()))
        window.viewer.layers.clear()


def test_restored_edits_are_not_offered_again_on_a_slow_connection(window, edited_server):
    running = edited_server
    with run_proxy(running.server.link.port, 10, 0.1) as proxy:
        link = f"{proxy.url}/{running.get_array_id('cells')}"
        window.viewer.open(link, plugin="napari-biotensor")
        window.answer_notification("never saved", "Restore")
        window.wait_for_notification("has unsaved edits")
        wait_for_paintable_layer(window)
        assert window.get_notification_texts() == ["nuclei has unsaved edits."]
        window.viewer.layers.clear()


def test_stroke_during_a_save_stays_unsaved_until_the_next(window, path):
    open_image(window, path)
    layer = start_editing(window)
    window.drag_on_canvas((800, 900), (800, 1000))
    window.answer_notification("cells has unsaved edits", "Save as new version")
    # The result reaches the window only when its events are processed.
    client = get_default_services().local_server.get_client()
    servers.wait_until(lambda: client.tensors("cells v2"))
    layer.paint(layer.world_to_data((0, 850, 950)), 77)
    window.wait_for_notification("Saved as cells v2")
    window.answer_notification("cells has unsaved edits", "Save as new version")
    window.wait_for_notification("Saved as cells v3")
    assert read_labels("cells v3", np.s_[0, 800:851:50, 950]) == [10, 77]


def test_discarding_needs_confirmation_and_replaced_data_loses_no_stroke(window, path):
    open_image(window, path)
    layer = start_editing(window)
    window.drag_on_canvas((800, 900), (800, 1000))
    layer.data = np.zeros((1, 5, 5), "u4")
    window.wait_for_notification("must keep its shape")
    assert layer.get_value((0, 800, 950), world=True) == 10
    window.answer_notification("has unsaved edits", "Discard…")
    window.answer_notification("cannot be undone", "Cancel")
    assert len(list(get_journal_directory().glob("*.sqlite"))) == 1
    window.answer_notification("has unsaved edits", "Discard…")
    window.answer_notification("cannot be undone", "Discard")
    window.wait_for_layers(2)
    assert not list(get_journal_directory().iterdir())
