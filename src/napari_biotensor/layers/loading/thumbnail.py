"""Thumbnail rendering with a bound on the bytes that the server decodes."""

import math

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.client.api import Client
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.transform import Matrix
from napari_biotensor.layers.loading import contrast
from napari_biotensor.layers.loading.layer_data import open_tensor

THUMBNAIL_SIZE = 256
_MAX_CHANNELS = 4
# Arbitrary odd multipliers, which map consecutive label values to dissimilar colours.
_LABEL_COLOR_MULTIPLIERS = np.array([97, 163, 59], np.uint64)


def render_thumbnail(
    client: Client, info: TensorInfo, max_decoded_bytes: int
) -> NDArray[np.uint8] | None:
    """Render the tensor's middle plane as an RGB array.

    Return None if the tensor is empty, or the server would decode more than `max_decoded_bytes`.
    """
    if 0 in info.shape:
        return None
    tensor = open_tensor(client, info, as_labels=False)
    plane_axes = tensor.layout.plane_axes
    level = tensor.levels[-1]
    displays = tensor.channel_displays
    channels = [index for index, display in enumerate(displays) if display.visible][:_MAX_CHANNELS]
    ranges = contrast.get_middle_plane(tensor, level, range(channels[0], channels[0] + 1))
    decoded_bytes = len(channels) * contrast.estimate_decoded_bytes(tensor, level, ranges)
    if decoded_bytes > max_decoded_bytes:
        return None
    max_side_length = max((len(ranges[axis]) for axis in plane_axes), default=1)
    step = math.ceil(max_side_length / THUMBNAIL_SIZE)
    thumbnail = np.zeros(3)
    for channel in channels:
        ranges = contrast.get_middle_plane(tensor, level, range(channel, channel + 1))
        for axis in plane_axes:
            ranges[axis] = ranges[axis][::step]
        # A scalar or a vector has fewer than two plane axes.
        height, width = [1, 1, *(len(ranges[axis]) for axis in plane_axes)][-2:]
        pixels = tensor.get_reader(level).preview_ranges(ranges).reshape(height, width, -1)[..., :3]
        if tensor.is_labels:
            colors = pixels.astype(np.uint64) * _LABEL_COLOR_MULTIPLIERS % 192 + 64
            thumbnail = np.maximum(thumbnail, colors * (pixels != 0))
        elif tensor.layout.rgb_axis is not None and info.dtype == np.uint8:
            thumbnail = pixels
        else:
            display = displays[channel]
            table_limits = display.window if display.lookup_table else None
            low, high = table_limits or contrast.compute_contrast(pixels).limits
            values = np.abs(pixels) if pixels.dtype.kind == "c" else pixels.astype(float)
            brightness = np.nan_to_num(np.clip((values - low) / (high - low), 0, 1))
            thumbnail = thumbnail + display.to_colors(brightness)
    thumbnail = _orient_plane(thumbnail, tensor.layout.transform.direction_matrix[-2:, -2:])
    return np.ascontiguousarray(np.clip(thumbnail, 0, 255), np.uint8)


def _orient_plane(pixels: Pixels, direction: Matrix) -> Pixels:
    """Apply the flips and the quarter turn that are nearest to `direction`."""
    if abs(direction[0, 1]) > abs(direction[0, 0]):
        pixels, direction = pixels.swapaxes(0, 1), direction[:, ::-1]
    return np.flip(pixels, tuple(axis for axis in (0, 1) if direction[axis, axis] < 0))
