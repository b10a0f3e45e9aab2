"""The state that the layers of one tensor share."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from psygnal import Signal

from napari_biotensor.client.api import Client
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.label_features import fetch_features
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.core.absent_planes import PlaneMask, find_nearest_plane
from napari_biotensor.core.grid import Index, Shape
from napari_biotensor.core.pyramid import Level, make_sampled_level
from napari_biotensor.errors import BiotensorError
from napari_biotensor.layers.loading.axis_layout import AxisLayout
from napari_biotensor.layers.loading.channels import ChannelDisplay, choose_channel_displays
from napari_biotensor.protocol import extensions

# The values of the link option "open".
WITH_LABELS = "with-labels"
AS_LABELS = "as-labels"
AS_RGB = "as-rgb"

_SAMPLE_STEP = 4
# A smaller plane arrives about as soon as a sample of it.
_MIN_SAMPLED_PLANE_PIXELS = 400 * 400

ContrastLimits = tuple[float, float]


@dataclass(frozen=True)
class Contrast:
    """A channel's contrast limits, and the range of its contrast slider."""

    limits: ContrastLimits
    contrast_range: ContrastLimits


@dataclass(eq=False)
class OpenTensor:
    """A tensor's description, shared by the layers of its channels. Only growth changes it."""

    # Emitted in the reading thread, with the tensor and the error.
    read_failed = Signal(object, BiotensorError)

    client: Client
    info: TensorInfo
    layout: AxisLayout
    title: str
    is_labels: bool
    # The image of a label set; otherwise the tensor itself.
    image: TensorInfo
    # Only for an offline copy: the link of the tensor that it replaces, and the date of the copy.
    original_link: str = ""
    copy_date: str = ""
    # Whether `info` has been given RGB axes that the server does not know of.
    is_rgb_view: bool = False
    # By channel index. A hidden channel is sampled when it is first shown.
    contrasts: dict[int, Contrast] = field(default_factory=dict)
    # The feature table of a label set, once `load_features` has fetched it.
    features: pd.DataFrame | None = None
    _readers: dict[Level, LevelReader] = field(default_factory=dict)

    @property
    def link(self) -> str:
        """The tensor's link or, for an offline copy, the link of the original."""
        return self.original_link or self.info.link

    @property
    def channel_count(self) -> int:
        axis = self.layout.channel_axis
        return 1 if axis is None else self.info.shape[axis]

    @cached_property
    def channel_displays(self) -> list[ChannelDisplay]:
        return choose_channel_displays(self.info, self.layout)

    @cached_property
    def levels(self) -> list[Level]:
        """The pyramid, without the levels whose plane shape equals that of a finer level."""
        levels_by_plane_shape: dict[Shape, Level] = {}
        for level in self.info.pyramid:
            plane_shape = tuple(level.shape[axis] for axis in self.layout.plane_axes)
            levels_by_plane_shape.setdefault(plane_shape, level)
        return list(levels_by_plane_shape.values())

    @cached_property
    def sampled_levels(self) -> dict[Level, Level]:
        """For the levels of the pyramid, a sample of their planes, if the server can send one."""
        if not self.client.connection.supports(extensions.ENCODED_CHUNKS):
            return {}
        sampled_levels: dict[Level, Level] = {}
        for level in self.info.pyramid:
            reader = self.get_reader(level)
            # Each chunk has an overhead, so one is sampled from up to two tiles along each axis.
            chunk_shape = tuple(
                min(chunk_size, tile_size * (2 if axis in self.layout.plane_axes else 1))
                for axis, (chunk_size, tile_size) in enumerate(
                    zip(reader.chunk_shape, reader.tile_shape, strict=True)
                )
            )
            steps = tuple(
                _SAMPLE_STEP if axis in self.layout.plane_axes and size >= _SAMPLE_STEP else 1
                for axis, size in enumerate(chunk_shape)
            )
            plane_size = math.prod(level.shape[axis] for axis in self.layout.plane_axes)
            if plane_size >= _MIN_SAMPLED_PLANE_PIXELS and max(steps) > 1:
                sampled_levels[level] = make_sampled_level(level, chunk_shape, steps)
        return sampled_levels

    @cached_property
    def absent_mask(self) -> PlaneMask | None:
        return self.info.absent_planes.mask if self.info.absent_planes else None

    @property
    def frame_axis(self) -> int | None:
        """The axis of its layers along which it can grow, if any."""
        tensor_axes = [axis.tensor_axis for axis in self.layout.axes[:-2]]
        return tensor_axes.index(0) if self.info.frames and 0 in tensor_axes else None

    @property
    def has_pending_features(self) -> bool:
        """Whether its table is so long that it follows after its layer is shown."""
        return self.is_labels and self.features is None and self.info.feature_count > 0

    def load_features(self) -> pd.DataFrame | None:
        """Return the feature table, or None if there is none. The first call may fetch it."""
        if self.features is None:
            table = fetch_features(self.client.connection, self.info)
            self.features = None if table is None else table.to_pandas()
        return self.features

    def update_info(self, info: TensorInfo, layout: AxisLayout) -> None:
        """Adopt a later description of the same lineage. Its layers then need new arrays."""
        self.image = info if self.image.link == info.link else self.image
        self.info, self.layout, self._readers = info, layout, {}
        for name in ("levels", "sampled_levels", "absent_mask"):
            vars(self).pop(name, None)

    def find_acquired_plane(self, index: Index, channel: int) -> Index | None:
        """Return the plane of `channel` nearest to the tensor's `index` that is not absent."""
        mask, axis = self.absent_mask, self.layout.channel_axis
        if mask is not None and axis is not None:
            mask = mask.take([channel], axis, mode="clip")
        return index if mask is None else find_nearest_plane(mask, index)

    def get_reader(self, level: Level) -> LevelReader:
        """Return the reader of `level`, which is created on first use."""
        if level not in self._readers:
            self._readers[level] = LevelReader(self.client.connection, self.info, level)
        return self._readers[level]
