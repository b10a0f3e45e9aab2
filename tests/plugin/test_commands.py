"""The entries of napari's Layers menu."""

from qtpy.QtWidgets import QMenu

from napari_biotensor.layers.settings import PLUGIN_NAME


def test_layers_menu_action_opens_upload_dialog(window, quadrant_server):
    window.viewer.open(quadrant_server.get_link(), plugin=PLUGIN_NAME)
    menu = window.viewer.window.layers_menu
    menu.aboutToShow.emit()
    actions = [action for submenu in menu.findChildren(QMenu) for action in submenu.actions()]
    (upload_action,) = [action for action in actions if action.text().startswith("Upload layer")]
    upload_action.trigger()
    assert window.dialog.windowTitle() == "Upload layer"
