"""The commands for the active layer, shared by the dock and napari's Layers menu."""

from collections.abc import Callable

from napari import Viewer
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QApplication

from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.gui.controllers.viewer import ViewerController, get_viewer_controller
from napari_biotensor.gui.dialogs.annotations import AnnotationsDialog
from napari_biotensor.gui.dialogs.extract import ExtractDialog
from napari_biotensor.gui.dialogs.upload import UploadDialog
from napari_biotensor.layers.loading.layer_binding import (
    PixelLayer,
    get_layer_binding,
    list_bound_layers,
    require_layer_binding,
)
from napari_biotensor.layers.viewer import coordinates, view_links
from napari_biotensor.protocol.links import parse_link


def run_layer_command(name: str, viewer: Viewer) -> None:
    """Run `LAYER_COMMANDS[name]`, and show a `BiotensorError` as a notification."""
    controller = get_viewer_controller(viewer)
    try:
        controller.notifications.set_notification(run_layer_command, None)
        LAYER_COMMANDS[name](controller)
    except BiotensorError as error:
        controller.notifications.show_message(run_layer_command, str(error), is_error=True)


def _require_active_layer(viewer: Viewer) -> Layer:
    if (layer := viewer.layers.selection.active) is None:
        raise InvalidRequestError("Select one layer first.")
    return layer


def _list_visible_bound_layers(viewer: Viewer) -> list[PixelLayer]:
    return [layer for layer, _ in list_bound_layers(viewer) if layer.visible]


def _choose_tensor_layer(viewer: Viewer) -> Layer:
    """Return the layer that a command reads from, which is normally the active layer.

    If no layer is active, or the Shapes layer with the drawn region is, return the topmost
    visible bound layer. Images take precedence over labels.
    """
    active_layer = viewer.layers.selection.active
    visible_layers = _list_visible_bound_layers(viewer)
    is_drawing = active_layer is None or active_layer is coordinates.find_shapes_layer(viewer)
    if not (visible_layers and is_drawing):
        return _require_active_layer(viewer)
    image_layers = [
        layer for layer in visible_layers if not require_layer_binding(layer).tensor.is_labels
    ]
    return (image_layers or visible_layers)[-1]


def _open_extract_dialog(controller: ViewerController) -> None:
    ExtractDialog(controller, _choose_tensor_layer(controller.viewer)).open()


def _open_upload_dialog(controller: ViewerController) -> None:
    layer = _require_active_layer(controller.viewer)
    # The paintable layer holds only the region under the view.
    for editor in controller.label_editing.editors:
        if layer is editor.paint.layer:
            editor.save_edits()
            return
    UploadDialog(controller, layer).open()


def _edit_labels(controller: ViewerController) -> None:
    """Edit the active layer or, if that is no Labels layer, the only visible label set."""
    viewer = controller.viewer
    label_sets = [
        layer for layer in _list_visible_bound_layers(viewer) if isinstance(layer, Labels)
    ]
    is_implied = len(label_sets) == 1 and not isinstance(viewer.layers.selection.active, Labels)
    controller.label_editing.start_editing(
        label_sets[0] if is_implied else _require_active_layer(viewer)
    )


def _open_annotations_dialog(controller: ViewerController) -> None:
    AnnotationsDialog(controller, _require_active_layer(controller.viewer)).open()


def _create_offline_copy(controller: ViewerController) -> None:
    tensor = require_layer_binding(_choose_tensor_layer(controller.viewer)).tensor
    if controller.services.local_server.owns_link(tensor.client.connection.link):
        raise InvalidRequestError(f"{tensor.title} is on this computer already.")
    controller.offline_copies.start_copy(parse_link(tensor.image.link), tensor.title, tensor.client)


def _copy_view_link(controller: ViewerController) -> None:
    viewer = controller.viewer
    active_layer = viewer.layers.selection.active
    visible_layers = _list_visible_bound_layers(viewer)
    layer: Layer
    if visible_layers and (active_layer is None or not get_layer_binding(active_layer)):
        layer = visible_layers[-1]
    else:
        layer = _require_active_layer(viewer)
    link = view_links.build_view_link(viewer, layer)
    QApplication.clipboard().setText(link)
    text = "The link to this view is on the clipboard."
    if controller.services.local_server.owns_link(parse_link(link)):
        text += " It works on this computer only."
    controller.notifications.show_confirmation(_copy_view_link, text)


# The commands, by menu text.
LAYER_COMMANDS: dict[str, Callable[[ViewerController], None]] = {
    "Extract…": _open_extract_dialog,
    "Upload layer…": _open_upload_dialog,
    "Edit labels": _edit_labels,
    "Save annotations…": _open_annotations_dialog,
    "Keep offline…": _create_offline_copy,
    "Copy link to this view": _copy_view_link,
}
