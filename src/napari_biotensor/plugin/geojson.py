"""The napari reader and writer of GeoJSON, whose coordinates are the pixels of an open image."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari import current_viewer
from napari.components import ViewerModel
from napari.layers import Image, Layer, Points, Shapes

from napari_biotensor.errors import ReadError
from napari_biotensor.layers.annotations.layer_data import build_annotation_data
from napari_biotensor.layers.annotations.planes import PlaneAxis, list_plane_axes
from napari_biotensor.layers.annotations.snapshot import LayerSnapshot
from napari_biotensor.layers.loading.layer_binding import get_layer_binding
from napari_biotensor.layers.napari_compat import unwrap_proxy
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.plugin.writer import expose_value_errors
from napari_biotensor.protocol.geojson.reading import read_geojson
from napari_biotensor.protocol.geojson.writing import write_geojson
from napari_biotensor.protocol.roi_properties import CLASS_KEY, parse_properties
from napari_biotensor.protocol.rois import Roi, resolve_plane
from napari_biotensor.transfer.output_files import warn_of_limitation

LayerTuple = tuple[Any, dict[str, Any], str]

# The key in `layer.metadata["biotensor"]` of the name of the image that a file was opened on.
_IMAGE_NAME_KEY = "image_layer"


def read_layers(path: str, viewer: ViewerModel | None) -> list[LayerTuple]:
    """Return the layers of a file, on the selected image or else the topmost visible one."""
    name = Path(path).name
    if not (rois := read_geojson(path)):
        raise ReadError(f"{name} contains no annotations.")
    image = _choose_image(viewer)
    if image is None:
        sizes = {role: 1 + max(roi.plane.get(role, 0) for roi in rois) for role in "tz"}
        plane_axes = [PlaneAxis(role, size, role) for role, size in sizes.items() if size > 1]
    else:
        plane_axes = list_plane_axes(image)
    rois = [_adapt_roi(roi, image, plane_axes) for roi in rois]
    layers = build_annotation_data(name[: name.lower().rindex(".geojson")], rois, plane_axes)
    if skipped_count := len(rois) - sum(len(layer.rois) for layer in layers):
        warnings.warn(f"napari cannot show {skipped_count} objects of {name}.", stacklevel=1)
    for layer in layers:
        layer.arguments["metadata"] = {"biotensor": {_IMAGE_NAME_KEY: image and image.name}}
    return [layer.to_tuple(image) for layer in layers]


def write_layers(path: str, layers: Sequence[LayerTuple]) -> list[str]:
    """Save Shapes and Points layers to one file."""
    viewer = current_viewer()
    rois: list[Roi] = []
    with expose_value_errors():
        for layer_data in layers:
            layer = _find_layer(viewer, layer_data)
            image = _find_image(viewer, layer) if viewer and layer in viewer.layers else None
            snapshot = LayerSnapshot(layer, image)
            for limitation in snapshot.list_limitations():
                warn_of_limitation(limitation)
            binding = None if image is None else get_layer_binding(image)
            dim_labels = binding.tensor.info.dim_labels if binding else ()
            contents = snapshot.build_contents(list(range(len(layer.data))))
            rois += (
                Roi(geometry, "", label, plane, props_json, dim_labels=dim_labels)
                for geometry, label, plane, props_json in contents
            )
        write_geojson(path, rois)
    return [path]


def _choose_image(viewer: ViewerModel | None) -> Image | None:
    if viewer is None:
        return None
    images = [layer for layer in unwrap_proxy(viewer).layers if isinstance(layer, Image)]
    selection = unwrap_proxy(viewer).layers.selection
    return max(
        reversed(images), key=lambda image: (image in selection, image.visible), default=None
    )


def _adapt_roi(roi: Roi, image: Image | None, plane_axes: Sequence[PlaneAxis]) -> Roi:
    """Return `roi` with the keys of `plane_axes`, and without a label that repeats its class."""
    if image is not None and (binding := get_layer_binding(image)):
        info = binding.tensor.info
        plane: dict[Any, int] = resolve_plane(roi.plane, info.dim_labels, info.shape)
    else:
        plane = {role: index for role, index in roi.plane.items() if role != "c"}
        resolve_plane(
            plane, [axis.label for axis in plane_axes], tuple(axis.size for axis in plane_axes)
        )
    is_unnamed = roi.label == parse_properties(roi.props_json).get(CLASS_KEY)
    return replace(roi, plane=plane, label="" if is_unnamed else roi.label)


def _find_layer(viewer: ViewerModel | None, layer_data: LayerTuple) -> Shapes | Points:
    """Return the viewer's layer of which napari has passed the data, or else a new one."""
    _, state, _ = layer_data
    layers = unwrap_proxy(viewer).layers if viewer else ()
    matches = (layer for layer in layers if layer.metadata is state["metadata"])
    layer = next(matches, None)
    return Layer.create(*layer_data) if layer is None else layer  # type: ignore[return-value]


def _find_image(viewer: ViewerModel, layer: Layer) -> Image | None:
    """Return the image that `layer` was loaded on, or else the one that a file is opened on."""
    baseline = get_layer_manager(viewer).annotation_baselines.get(layer)
    name = layer.metadata.get("biotensor", {}).get(_IMAGE_NAME_KEY)
    for image in unwrap_proxy(viewer).layers:
        binding = get_layer_binding(image)
        has_link = baseline and binding and binding.tensor.info.link == baseline.link
        if isinstance(image, Image) and (has_link or image.name == name):
            return image
    # The coordinates of a layer that was loaded on an image are still its pixels.
    was_loaded = baseline or _IMAGE_NAME_KEY in layer.metadata.get("biotensor", {})
    return None if was_loaded else _choose_image(viewer)
