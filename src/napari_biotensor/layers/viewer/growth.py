"""Extending the layers of a running acquisition in place."""

from dataclasses import replace

from napari.components import ViewerModel

from napari_biotensor.client.tensor_info import TensorInfo, describe_tensor
from napari_biotensor.layers.loading.layer_binding import (
    list_bound_layers,
)
from napari_biotensor.layers.loading.layer_data import get_provenance, open_tensor
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.layers.viewer.insertion import get_layer_manager


def fetch_current_info(tensor: OpenTensor) -> TensorInfo:
    """Describe `tensor` as it is now, with its old metadata, and a pyramid if it can grow."""
    info = tensor.info
    fields = ["upload_status", "pyramid"] if info.frames else ["upload_status"]
    connection = tensor.client.connection
    current = describe_tensor(connection, info.array_id, fields, known_snapshot=info.snapshot)
    return replace(
        current,
        metadata=info.metadata,
        source_name=info.source_name,
        has_siblings=info.has_siblings,
    )


def has_same_lineage(info: TensorInfo, current: TensorInfo) -> bool:
    return bool(info.frames and current.frames and info.frames.lineage == current.frames.lineage)


def grow_layers(viewer: ViewerModel, tensor: OpenTensor, current: TensorInfo) -> bool:
    """Give the layers of `tensor` the frames of `current`. Return False if they need other axes."""
    image = tensor.image if tensor.image.link != current.link else None
    if tensor.is_rgb_view:
        return False
    grown = open_tensor(tensor.client, current, as_labels=tensor.is_labels, image=image)
    old_axes, new_axes = ([a.tensor_axis for a in t.layout.axes] for t in (tensor, grown))
    if old_axes != new_axes or grown.channel_count != tensor.channel_count:
        return False
    layers = [entry for entry in list_bound_layers(viewer) if entry[1].tensor is tensor]
    manager, point = get_layer_manager(viewer), viewer.dims.point
    tensor.update_info(grown.info, grown.layout)
    for layer, binding in layers:
        manager.volumes.assign_levels(layer, binding)
        layer.metadata.get("biotensor", {}).update(get_provenance(tensor.info))
    viewer.dims.point = point
    return True
