"""Loading an annotation set as layers, and saving a layer to an annotation set."""

from functools import partial

from napari.layers import Layer, Points, Shapes

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import format_count
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.layers.annotations.edits import AnnotationEdits, add_annotation_layer
from napari_biotensor.layers.annotations.layer_data import (
    AnnotationLayerData,
    build_annotation_data,
)
from napari_biotensor.layers.annotations.planes import list_plane_axes
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.protocol.rois import Roi


def load_annotations(
    controller: ViewerController, client: Client, array_id: str, set_name: str
) -> None:
    """Start a task that adds the layers of `set_name`, after opening its image if necessary."""
    link = client.connection.link.with_array_id(array_id)

    def add_layers(image: Layer, layers: list[AnnotationLayerData], roi_count: int) -> None:
        baselines = controller.layer_manager.annotation_baselines
        for layer_data in layers:
            add_annotation_layer(controller.viewer, image, set_name, layer_data, baselines)
        if unsupported_count := roi_count - sum(len(layer_data.rois) for layer_data in layers):
            controller.notifications.show_message(
                (link, set_name),
                f"napari cannot show {format_count(unsupported_count, 'annotation')} "
                f"of {set_name}. Saving keeps them.",
            )

    def convert_rois(rois: list[Roi], image: Layer) -> None:
        plane_axes = list_plane_axes(image)
        controller.notifications.start_task(
            f"Loading {set_name}",
            lambda _: build_annotation_data(set_name, rois, plane_axes),
            lambda layers: add_layers(image, layers, len(rois)),
        )

    def open_image(rois: list[Roi]) -> None:
        controller.opener.ensure_layer(link, client, partial(convert_rois, rois))

    controller.notifications.start_task(
        f"Loading {set_name}", lambda _: client.rois(array_id, set_name), open_image
    )


def save_annotations(
    controller: ViewerController,
    layer: Shapes | Points,
    image_layer: Layer,
    set_name: str,
    earlier_count: int = 0,
) -> None:
    """Start a task that saves the edits of `layer` to `set_name`, and reports any conflicts.

    `earlier_count` changes, of a save that had been interrupted, are reported with its own.
    """
    manager = controller.layer_manager
    edits = AnnotationEdits(layer, image_layer, set_name, manager.annotation_baselines)
    # A save that was interrupted is completed first, because its new shapes would be added again.
    earlier_edits = manager.unconfirmed_edits.get(layer)
    if earlier_edits and earlier_edits.must_precede(edits):
        edits = earlier_edits
    manager.unconfirmed_edits[layer] = edits
    tensor = require_layer_binding(image_layer).tensor
    key = (AnnotationEdits, id(layer))

    def keep_both_versions() -> None:
        edits.detach_conflicts(layer)
        save_annotations(controller, layer, image_layer, set_name)

    def on_success(_: None) -> None:
        edits.update_baseline(layer)
        del manager.unconfirmed_edits[layer]
        controller.catalog_modified.emit()
        change_count = earlier_count + edits.change_count
        if edits is earlier_edits:
            save_annotations(controller, layer, image_layer, set_name, change_count)
            return
        if not edits.conflict_ids:
            count_text = format_count(change_count, "change")
            controller.notifications.show_confirmation(key, f"Saved {count_text} to {set_name}.")
            return
        load_server_version = partial(
            load_annotations, controller, tensor.client, tensor.info.array_id, set_name
        )
        controller.notifications.show_message(
            key,
            f"Someone else has changed {format_count(len(edits.conflict_ids), 'annotation')} "
            "that you changed too. Theirs stand; your other changes are saved.",
            is_error=True,
            buttons={"Show theirs": load_server_version, "Keep both": keep_both_versions},
        )

    controller.notifications.start_task(
        f"Saving {set_name}", lambda _: edits.send_changes(), on_success, key=key
    )
