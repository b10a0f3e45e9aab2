"""Conversion of a tensor on a server to the data and arguments of napari layers."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from napari_biotensor import errors
from napari_biotensor.client.api import Client, check_upload_ready
from napari_biotensor.client.arrays.dask_array import TensorArray
from napari_biotensor.client.catalog.queries import SourceEntry, find_source, list_label_sets
from napari_biotensor.client.formatting import format_title
from napari_biotensor.client.tensor_info import TensorInfo, with_label_pyramid, with_rgb_axes
from napari_biotensor.client.transforms import find_image_info
from napari_biotensor.core.downsampling import NEAREST
from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.metadata.label_colors import parse_label_colors
from napari_biotensor.core.pyramid import make_computed_level
from napari_biotensor.layers.loading import contrast
from napari_biotensor.layers.loading.axis_layout import build_label_set_layout, build_tensor_layout
from napari_biotensor.layers.loading.channels import format_layer_name
from napari_biotensor.layers.loading.label_colors import build_colormap
from napari_biotensor.layers.loading.layer_binding import LayerBinding
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import AS_LABELS, AS_RGB, WITH_LABELS, OpenTensor
from napari_biotensor.layers.viewer import view_links
from napari_biotensor.protocol.array_ids import (
    get_short_name,
    get_source_id,
)
from napari_biotensor.protocol.label_features import MAX_INLINE_ROWS
from napari_biotensor.protocol.links import Link
from napari_biotensor.system.thread_pool import run_in_background

LayerType = Literal["image", "labels"]
# napari's layer data tuple: the data, the keyword arguments and the layer type.
LayerData = tuple[Pixels | TensorArray | list[TensorArray], dict[str, Any], LayerType]

# The maximum length of the coarsest level of a 1-D tensor.
_MAX_VECTOR_LENGTH = 4096


def open_layers(client: Client, info: TensorInfo, link: Link) -> list[LayerRequest]:
    """Return the layers that the options of `link` request, bottom layer first.

    `info` must include the tensor's metadata.
    """
    check_readable(info)
    open_mode = dict(link.options).get("open")
    label_set_names = view_links.get_label_set_names(link)
    includes_label_sets = open_mode == WITH_LABELS or bool(label_set_names)
    source_future = None
    if includes_label_sets or not info.source_name:
        source_future = run_in_background(lambda: _try_find_source(client, info))
    view_info = with_rgb_axes(info) if open_mode == AS_RGB else info
    main_tensor = open_tensor(client, view_info, as_labels=open_mode == AS_LABELS)
    main_tensor.is_rgb_view = view_info is not info
    if not main_tensor.is_labels:
        initialize_contrasts(main_tensor)
    source = source_future.result() if source_future else None
    tensors = [main_tensor]
    if includes_label_sets:
        # Label sets require the catalog entry, so a failed query is repeated, and raises.
        source = source or find_source(client.connection, get_source_id(info.array_id))
        label_sets = list_label_sets(source, info.array_id)
        if not label_set_names:  # Of a set with versions, only the newest is opened.
            label_sets = list({e.version_of or e.array_id: e for e in label_sets}.values())
        for label_set in label_sets:
            if not label_set_names or get_short_name(label_set.array_id) in label_set_names:
                label_info = client.describe(label_set.array_id, metadata=True)
                tensors.append(open_tensor(client, label_info, as_labels=True, image=info))
    for tensor in tensors:
        tensor.title = format_title(tensor.info, source)
        if tensor.is_labels and tensor.info.feature_count <= MAX_INLINE_ROWS:
            tensor.load_features()
    requests = [
        LayerRequest(LayerBinding(tensor, channel))
        for tensor in tensors
        for channel in range(tensor.channel_count)
    ]
    view_links.apply_view_options(link, requests)
    return requests


def build_layer_data(request: LayerRequest) -> LayerData:
    """Return the layer data tuple of `request`. No pixels are read."""
    tensor, channel = request.tensor, request.channel
    arrays = request.binding.build_arrays()
    provenance = get_provenance(tensor.info)
    name_suffix = " (magnitude)" if tensor.info.dtype.kind == "c" else ""
    if tensor.original_link:
        provenance |= {"copy_of": tensor.original_link, "copied_on": tensor.copy_date}
        name_suffix += f" (offline copy of {tensor.copy_date})"
    arguments = tensor.layout.get_transform_arguments() | {
        "multiscale": len(arrays) > 1,
        # napari's dask cache would duplicate the chunk cache, and ignores `content_version`.
        "cache": False,
        "metadata": {"biotensor": provenance},
    }
    data = arrays if len(arrays) > 1 else arrays[0]
    if tensor.is_labels:
        name = tensor.title if tensor.channel_count == 1 else f"{tensor.title} C{channel}"
        arguments["name"] = name + name_suffix
        colors = parse_label_colors(tensor.info.metadata)
        if colormap := build_colormap(colors, tensor.info.dtype):
            arguments["colormap"], provenance["colors"] = colormap, colors
        if tensor.features is not None:
            arguments["features"] = tensor.features
        return data, arguments | request.overrides, "labels"
    display = tensor.channel_displays[channel]
    name = format_layer_name(tensor.title, display, channel, tensor.channel_count)
    arguments |= {
        "name": name + name_suffix,
        "rgb": tensor.layout.rgb_axis is not None,
        "visible": display.visible,
        "blending": "additive" if tensor.channel_count > 1 else "translucent",
    }
    if tensor.layout.rgb_axis is None:
        arguments["colormap"] = display.colormap
    if channel in tensor.contrasts:
        arguments["contrast_limits"] = tensor.contrasts[channel].limits
    return data, arguments | request.overrides, "image"


def get_provenance(info: TensorInfo) -> dict[str, object]:
    """Return the entries of `layer.metadata["biotensor"]` that identify the tensor."""
    return {"link": info.link, "array_id": info.array_id, "content_version": info.content_version}


def check_readable(info: TensorInfo) -> None:
    """Raise if the tensor is an incomplete upload, or is empty."""
    check_upload_ready(info)
    if 0 in info.shape:
        raise errors.InvalidRequestError(
            f"{info.array_id!r} has no pixels: its shape is {info.shape}."
        )


def open_tensor(
    client: Client, info: TensorInfo, *, as_labels: bool, image: TensorInfo | None = None
) -> OpenTensor:
    """Choose a tensor's pyramid and axis layout. The result has no title or contrasts yet.

    `image` is the image of a label set. By default, it is fetched from the server.
    """
    is_labels = as_labels or (info.is_label_set and info.dtype.kind in "biu")
    if is_labels:
        info = with_label_pyramid(info)
    if len(info.shape) == 1:
        info = _add_vector_levels(info)
    if is_labels:
        image = image or find_image_info(client.connection, info)
    if image:
        layout = build_label_set_layout(info, image)
    else:
        layout = build_tensor_layout(info, as_labels=is_labels)
    return OpenTensor(client, info, layout, title="", is_labels=is_labels, image=image or info)


def initialize_contrasts(tensor: OpenTensor) -> None:
    """Set `tensor.contrasts` from the metadata, and sample the remaining visible channels."""
    dtype = tensor.info.dtype
    is_rgb = tensor.layout.rgb_axis is not None
    channels_to_sample = []
    for channel, display in enumerate(tensor.channel_displays):
        window = (0.0, 255.0) if is_rgb and dtype == np.uint8 else display.window
        if window_contrast := contrast.from_window(window, dtype):
            tensor.contrasts[channel] = window_contrast
        elif display.visible:
            channels_to_sample.append(channel)
    tensor.contrasts |= contrast.sample_contrast(tensor, channels_to_sample)


def _add_vector_levels(info: TensorInfo) -> TensorInfo:
    """Add levels to a 1-D tensor. Servers list none, so napari would read all of a long one."""
    levels = [info.pyramid[0]]
    while levels[-1].shape[0] > _MAX_VECTOR_LENGTH:
        factors = [levels[-1].factors[0] * 4]
        levels.append(make_computed_level(info.shape, factors, NEAREST))
    return replace(info, pyramid=tuple(levels))


def _try_find_source(client: Client, info: TensorInfo) -> SourceEntry | None:
    """Return the source's catalog entry, or None on an error, which only affects layer names."""
    try:
        return find_source(client.connection, get_source_id(info.array_id))
    except errors.BiotensorError:
        return None
