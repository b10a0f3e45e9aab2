"""The entries of napari's Layers menu."""

import napari

from napari_biotensor.gui.controllers.layer_commands import run_layer_command


def extract_region(viewer: napari.Viewer) -> None:
    run_layer_command("Extract…", viewer)


def upload_layer(viewer: napari.Viewer) -> None:
    run_layer_command("Upload layer…", viewer)


def edit_labels(viewer: napari.Viewer) -> None:
    run_layer_command("Edit labels", viewer)


def save_annotations(viewer: napari.Viewer) -> None:
    run_layer_command("Save annotations…", viewer)


def keep_offline(viewer: napari.Viewer) -> None:
    run_layer_command("Keep offline…", viewer)


def copy_view_link(viewer: napari.Viewer) -> None:
    run_layer_command("Copy link to this view", viewer)
