"""The name, colour and visibility of each channel's layer."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.core import axes
from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.metadata.ome_parsing import Channel, Color, parse_channels
from napari_biotensor.layers.loading.axis_layout import AxisLayout
from napari_biotensor.protocol.array_ids import get_field

_WHITE = (255, 255, 255)
# napari's built-in colormaps, in the order in which they are assigned to channels without a colour.
_COLORMAP_NAMES = {
    (255, 0, 255): "magenta",
    (0, 255, 0): "green",
    (0, 255, 255): "cyan",
    (255, 255, 0): "yellow",
    (255, 0, 0): "red",
    (0, 0, 255): "blue",
    _WHITE: "gray",
}
# More channels than the maximum blend to white, so only the fallback count is then visible.
_MAX_VISIBLE_CHANNELS = 6
_FALLBACK_VISIBLE_CHANNELS = 3
# Matches "", "Channel:0:1", "ch2" and similar.
_PLACEHOLDER_NAME_PATTERN = re.compile(r"(channel|ch|c)?[\s:_-]*[\d:]*", re.IGNORECASE)


@dataclass(frozen=True)
class ChannelDisplay:
    """The initial display settings of one channel."""

    # Empty if the metadata has no name.
    name: str
    color: Color
    # The contrast limits in the metadata.
    window: tuple[float, float] | None
    visible: bool
    inverted: bool = False
    lookup_table: tuple[Color, ...] = ()

    @property
    def colormap(self) -> str | dict[str, object]:
        """The `colormap` argument of the channel's layer."""
        name = _COLORMAP_NAMES.get(self.color, f"#{bytes(self.color).hex()}")
        if self.lookup_table:
            table = np.array(self.lookup_table, np.uint8)
            # Each entry is centred on its value, and none is blended with the next.
            controls = np.clip((np.arange(len(table) + 1) - 0.5) / (len(table) - 1), 0, 1)
            name = f"lookup table {zlib.crc32(table.data):08x}"
            colors = table / 255
            return {"name": name, "colors": colors, "controls": controls, "interpolation": "zero"}
        if not self.inverted:
            return name
        if self.color == _WHITE:
            return "gray_r"
        return {"name": f"{name} inverted", "colors": np.divide([self.color, (0, 0, 0)], 255)}

    def to_colors(self, brightness: Pixels) -> Pixels:
        """Map values from 0 to 1, whose last axis has size 1 or 3, to 8-bit RGB values."""
        if self.lookup_table:
            indices = np.round(brightness[..., 0] * (len(self.lookup_table) - 1)).astype(int)
            return np.asarray(np.array(self.lookup_table)[indices])
        return np.asarray((1 - brightness if self.inverted else brightness) * self.color)


def choose_channel_displays(info: TensorInfo, layout: AxisLayout) -> list[ChannelDisplay]:
    """Return each channel's display settings from the metadata, with defaults for missing ones."""
    axis = layout.channel_axis
    channel_count = 1 if axis is None else info.shape[axis]
    is_multichannel = channel_count > 1
    channels = parse_channels(info.metadata, get_field(info.array_id))
    # The metadata describes the "c" axis, not a samples axis that is split into layers.
    is_other_axis = is_multichannel and axis != axes.find_axis("c", info.dim_labels)
    if len(channels) != channel_count or is_other_axis:
        channels = (Channel(),) * channel_count
    colors = [channel.color for channel in channels]
    if is_multichannel and len(set(colors)) == 1:  # For example all white, which is OME's default.
        colors = [None] * channel_count
    unused_colors = [color for color in _COLORMAP_NAMES if color not in colors and color != _WHITE]
    if info.absent_planes and axis is not None:
        mask = np.moveaxis(info.absent_planes.mask, axis, 0)
        is_absent = np.broadcast_to(mask.reshape(len(mask), -1).all(axis=1), channel_count)
        channels = tuple(
            replace(channel, active=False) if is_channel_absent else channel
            for channel, is_channel_absent in zip(channels, is_absent, strict=True)
        )
    visible_indices = _choose_visible_channels(channels)
    displays = []
    for index, (channel, color) in enumerate(zip(channels, colors, strict=True)):
        if not color or not any(color):  # Missing, or black.
            color = _WHITE
            if is_multichannel and unused_colors:
                color = unused_colors[index % len(unused_colors)]
        name, is_visible = channel.name.strip(), index in visible_indices
        displays.append(
            ChannelDisplay(
                name, color, channel.window, is_visible, channel.inverted, channel.lookup_table
            )
        )
    return displays


def format_layer_name(title: str, display: ChannelDisplay, channel: int, channel_count: int) -> str:
    """Return the channel's name, or a name based on the tensor's `title` if it has none."""
    if channel_count == 1:
        return title if _PLACEHOLDER_NAME_PATTERN.fullmatch(display.name) else display.name
    return display.name or f"{title} C{channel}"


def _choose_visible_channels(channels: Sequence[Channel]) -> list[int]:
    indices = [index for index, channel in enumerate(channels) if channel.active is not False]
    indices = indices or list(range(len(channels)))
    if len(indices) > _MAX_VISIBLE_CHANNELS:
        return indices[:_FALLBACK_VISIBLE_CHANNELS]
    return indices
