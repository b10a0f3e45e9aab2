"""Load a volume: coarse versions first, then the layer's level, then detail around the camera."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.core.grid import Box
from napari_biotensor.core.pyramid import Level, count_source_pixels
from napari_biotensor.layers.loading.layer_binding import LayerBinding
from napari_biotensor.layers.progressive.napari_compat import SliceContent, SliceKey, VoxelGrid
from napari_biotensor.layers.progressive.view_load import Center, ViewLoad, ViewRead
from napari_biotensor.layers.viewer.volume_levels import MAX_TEXTURE_SIZE

# For each coarse version: its time on the connection, and the bytes that the server may read.
_COARSE_LIMITS = ((0.15, 2**26), (2.0, 2**29))
# A coarse version is skipped unless the next version has this many times its voxels.
_MIN_REFINEMENT = 4
# Planes are skipped, but at least this many are kept, unless the coarsest level is too large.
_MIN_PLANE_COUNT = 32
# A region is aligned to this many voxels, so that a small camera move does not change it.
_DETAIL_ALIGNMENT = 64


@dataclass(frozen=True)
class _Version:
    """A selection of voxels, and their position in the layer unless napari derives it."""

    view: LazyView
    grid: VoxelGrid | None = None


class VolumeLoad(ViewLoad):
    """A 3-D slice: `view`, which is `key` of one of the arrays of `binding`.

    It reads one version at a time, and shows the last that is complete.
    """

    def __init__(
        self,
        binding: LayerBinding,
        view: LazyView,
        key: SliceKey,
        displayed_axes: Sequence[int],
        on_progress: Callable[[], None],
    ) -> None:
        self._binding = binding
        self._key = key
        self._displayed_axes = displayed_axes
        self._on_progress = on_progress
        layer_axes = binding.tensor.layout.axes
        self._tensor_axes = [layer_axes[axis].tensor_axis for axis in displayed_axes]
        self._whole = self.target = ViewRead(view, on_progress)
        self._detail_grid: VoxelGrid | None = None
        self._coarse_versions: list[_Version] = []
        self._coarse: tuple[ViewRead, VoxelGrid | None] | None = None
        self._shown: tuple[ViewRead, VoxelGrid | None] | None = None
        # The version that `get_content` returned last.
        self._returned: tuple[ViewRead, VoxelGrid | None] | None = None
        self._is_started = False
        self._advance()

    @property
    def current_read(self) -> ViewRead:
        return self.target if self._whole.is_complete else self._whole

    def skip_previews(self) -> None:
        if self._coarse:
            self._coarse[0].cancel()
        self._coarse, self._coarse_versions = None, []

    def start_preview(self) -> None:
        if not self._whole.is_complete:
            self._coarse_versions = self._list_coarse_versions()
            self._advance()

    def start_target(self, center: Center, max_count: int | None) -> None:
        self._is_started |= max_count is None
        self._advance()

    def set_detail(self, box: Box | None, max_bytes: int) -> bool:
        """Refine `box`, in the layer's full-resolution pixels, if a finer level fits `max_bytes`.

        Return whether that changes the target.
        """
        version = self._choose_detail(box, max_bytes) if box else None
        view = version.view if version else self._whole.view
        if view.name == self.target.view.name:
            return False
        previous_target = self.target
        self.target = ViewRead(view, self._on_progress) if version else self._whole
        self._detail_grid = version.grid if version else None
        self._advance()
        if previous_target is not self._whole:
            previous_target.cancel()
        return True

    def apply_results(self) -> bool:
        (self._coarse[0] if self._coarse else self.current_read).apply_results()
        self._advance()
        return self._shown != self._returned

    def get_content(self) -> SliceContent:
        self._returned = self._shown
        if self._shown is None:
            shape = [
                1 if axis in self._displayed_axes else size for axis, size in self._get_sizes()
            ]
            return SliceContent(np.zeros(shape, self._whole.view.dtype), is_final=False)
        read, grid = self._shown
        return SliceContent(read.get_view_pixels(), read is self.target, grid)

    def is_exact_at(self, index: Sequence[int]) -> bool:
        return False

    def cancel(self) -> None:
        self.skip_previews()
        self._whole.cancel()
        self.target.cancel()

    def _get_sizes(self) -> list[tuple[int, int]]:
        """Return the layer axis and the size of each axis of the slice."""
        view = self._whole.view
        key = (*self._key, slice(None))  # There may be an axis of RGB samples.
        axes = [axis for axis, item in enumerate(key) if isinstance(item, slice)]
        return list(zip(axes, view.shape, strict=False))

    def _advance(self) -> None:
        """Show the best complete version, and start the next."""
        if self._coarse and self._coarse[0].has_stopped:
            if self._coarse[0].is_complete:
                self._shown = self._coarse
            self._coarse = None
        if self._coarse is None and self._coarse_versions:
            version = self._coarse_versions.pop(0)
            self._coarse = ViewRead(version.view, self._on_progress), version.grid
            self._coarse[0].start_requests(Priority.VISIBLE)
            self._advance()
        elif self._coarse is None and self._is_started:
            self.current_read.start_requests(Priority.VISIBLE)
        if self.target.is_complete:
            self._shown = self.target, self._detail_grid
        elif self._whole.is_complete:
            self._shown = self._whole, None
        self.has_picture = self._shown is not None
        self.preview = self._coarse[0] if self._coarse and not self.has_picture else None

    def _list_coarse_versions(self) -> list[_Version]:
        tensor = self._binding.tensor
        throughput = tensor.client.connection.traffic.downloads.throughput.bytes_per_second
        levels = [*tensor.info.pyramid, *tensor.sampled_levels.values()]
        versions: list[_Version] = []
        for seconds, max_source_bytes in reversed(_COARSE_LIMITS):
            next_bytes = (versions[0].view if versions else self._whole.view).nbytes
            max_bytes = seconds * throughput
            if next_bytes <= max_bytes and next_bytes <= max_source_bytes:
                continue
            max_bytes = min(max_bytes, next_bytes / _MIN_REFINEMENT)
            candidates = [
                self._skip_planes(
                    level, min(max_bytes, max_source_bytes / count_source_pixels(level))
                )
                for level in levels
                if self._has_same_sliders(level)
            ]
            candidates = [c for c in candidates if c.view.nbytes * _MIN_REFINEMENT <= next_bytes]
            if candidates:
                versions.insert(0, max(candidates, key=self._rate_version))
        return versions

    def _has_same_sliders(self, level: Level) -> bool:
        factors = self._whole.reader.level.factors
        return all(
            factor == factors[axis] or axis in self._tensor_axes
            for axis, factor in enumerate(level.factors)
        )

    def _rate_version(self, version: _Version) -> tuple[int, int]:
        """Prefer enough planes to show depth, and then more voxels."""
        assert version.grid
        plane_count = version.grid.shape[min(self._displayed_axes)]
        return min(plane_count, _MIN_PLANE_COUNT), version.view.nbytes

    def _skip_planes(self, level: Level, max_bytes: float) -> _Version:
        """Return every n-th plane of `level`, with the least n that gives about `max_bytes`."""
        full_version = self._select_voxels(level, {})
        assert full_version.grid
        axis = min(self._displayed_axes)
        size = full_version.grid.shape[axis]
        step = min(size, math.ceil(full_version.view.nbytes / max_bytes))
        return self._select_voxels(level, {axis: slice(step // 2, size, step)})

    def _choose_detail(self, box: Box, max_bytes: int) -> _Version | None:
        """Return `box` at the finest level that fits, if that is finer than the whole volume."""
        tensor = self._binding.tensor
        for level in tensor.info.pyramid:
            if math.prod(level.shape) <= math.prod(self._whole.reader.shape):
                break
            spans = {}
            for axis, tensor_axis in zip(self._displayed_axes, self._tensor_axes, strict=True):
                if tensor_axis is not None:
                    block_size = _DETAIL_ALIGNMENT * level.factors[tensor_axis]
                    start, stop = box[axis].start // block_size, -(-box[axis].stop // block_size)
                    spans[axis] = slice(start * _DETAIL_ALIGNMENT, stop * _DETAIL_ALIGNMENT)
            version = self._select_voxels(level, spans)
            shape = version.view.shape
            if 0 < version.view.nbytes <= max_bytes and max(shape) <= MAX_TEXTURE_SIZE:
                return version
        return None

    def _select_voxels(self, level: Level, spans: dict[int, slice]) -> _Version:
        """Return the slice's voxels in `level`, limited to `spans` along some layer axes."""
        full_shape = self._binding.tensor.layout.shape
        tensor_axes = [axis for axis in self._tensor_axes if axis is not None]
        level_view = self._binding.select_level(level, tensor_axes)
        key = list(self._key)
        shape, spacing, origin = [1] * len(key), [1.0] * len(key), [0.0] * len(key)
        for axis in self._displayed_axes:
            key[axis] = span = spans.get(axis, slice(None))
            indices = range(level_view.shape[axis])[span]
            factor = full_shape[axis] / level_view.shape[axis]
            shape[axis], spacing[axis] = len(indices), factor * indices.step
            origin[axis] = (indices.start + 0.5) * factor - 0.5
        view = level_view.apply_index(tuple(key))
        assert view is not None
        pyramid = self._binding.tensor.info.pyramid
        index = pyramid.index(level) if level in pyramid else None
        return _Version(view, VoxelGrid(tuple(shape), tuple(spacing), tuple(origin), index))
