"""Contrast limits, from the metadata or from a pixel sample of bounded cost."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain, product

import numpy as np

from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.member_layout import MemberLayout
from napari_biotensor.core.pyramid import Level, SampledLevel
from napari_biotensor.layers.loading.open_tensor import Contrast, ContrastLimits, OpenTensor
from napari_biotensor.system.thread_pool import run_in_background

_PERCENTILES = (0.1, 99.9)
# The approximate number of values from which the percentiles are computed.
_SAMPLE_SIZE = 30_000
# The bytes that the server may decode for a sample, in addition to the displayed plane.
_MAX_EXTRA_DECODED_BYTES = 16 * 2**20
_MAX_PLANE_SIDE_LENGTH = 4096
# A level that is computed from more than this is not waited for.
_MAX_SAMPLE_BYTES = 64 * 2**20
_MAX_TILES_PER_AXIS = 4
_MAX_SAMPLED_MEMBERS = 8
# The side of the sample of a member, at the coarsest level at which the member has that size.
_MEMBER_SIDE = 128


def from_window(window: ContrastLimits | None, dtype: np.dtype[np.generic]) -> Contrast | None:
    """Convert a display window from the metadata. Return None if it is missing or invalid.

    The full range of a multi-byte integer type counts as missing: writers use it for "not set".
    """
    if window is None or window[0] >= window[1]:
        return None
    if window == _get_dtype_range(dtype) and dtype.itemsize > 1:
        return None
    return Contrast(window, _compute_contrast_range(window, window, dtype))


def sample_contrast(tensor: OpenTensor, channels: Sequence[int]) -> dict[int, Contrast]:
    """Compute the contrast of each of `channels` from a sample that is quick to transfer.

    A uniform sample may have missed sparse data, so the entire coarsest level is used instead.
    """
    level = tensor.levels[-1]
    contrasts: dict[int, Contrast] = {}
    # With absent planes, each channel may have to be sampled from another plane.
    groups = [[channel] for channel in channels] if tensor.info.absent_planes else [channels]
    for channel_range in chain.from_iterable(map(_group_channels, groups)):
        ranges = get_middle_plane(tensor, level, channel_range)
        if tensor.info.member_layout:
            samples = _read_members(tensor, tensor.info.member_layout, channel_range)
        elif not level.native and estimate_decoded_bytes(tensor, level, ranges) > _MAX_SAMPLE_BYTES:
            samples = _read_scattered_tiles(tensor, channel_range)
        else:
            samples = _read_planes(tensor, tensor.sampled_levels.get(level, level), channel_range)
        if any(np.all(pixels == pixels.flat[0]) for pixels in samples):
            samples = _read_planes(tensor, level, channel_range)
        contrasts |= dict(zip(channel_range, map(compute_contrast, samples), strict=True))
    return contrasts


def compute_contrast(pixels: Pixels) -> Contrast:
    """Return finite, increasing contrast limits from the percentiles of `pixels`."""
    # The step is odd, so that the sample is not restricted to the same columns in every row.
    step = (pixels.size // _SAMPLE_SIZE) | 1
    values = pixels.reshape(-1)[::step]
    if values.dtype.kind == "c":
        values = np.abs(values)
    values = values.astype(np.float64)
    values = values[np.isfinite(values)]
    low, high, minimum, maximum = np.percentile(
        values if values.size else [0.0], (*_PERCENTILES, 0, 100)
    )
    if low == high:  # The sample can miss the few other values of sparse data.
        finite_pixels = pixels[np.isfinite(pixels)].real if values.size else np.zeros(1)
        low = minimum = float(finite_pixels.min())
        high = maximum = float(finite_pixels.max())
    if low == high:
        low, high = (min(low, 0.0), max(high, 0.0)) if low else (0.0, 1.0)
    limits = float(low), float(high)
    data_range = float(minimum), float(maximum)
    return Contrast(limits, _compute_contrast_range(limits, data_range, pixels.dtype))


def get_middle_plane(tensor: OpenTensor, level: Level, channels: range) -> list[range]:
    """Return the ranges of `level` that napari displays first. A large plane is centre-cropped."""
    layout = tensor.layout
    middle = tuple((size - 1) // 2 for size in tensor.info.shape)
    if (frames := tensor.info.frames) and frames.write_timeout:
        middle = (min(middle[0], max(0, frames.complete_count - 1)), *middle[1:])
    middle = tensor.find_acquired_plane(middle, channels.start) or middle
    ranges = []
    for axis, (size, full_size) in enumerate(zip(level.shape, tensor.info.shape, strict=True)):
        if axis in (*layout.plane_axes, layout.rgb_axis):
            start = max(0, (size - _MAX_PLANE_SIDE_LENGTH) // 2)
            ranges.append(range(start, min(size, start + _MAX_PLANE_SIDE_LENGTH)))
        elif axis == layout.channel_axis and size == full_size:
            ranges.append(channels)
        else:
            index = min(int(middle[axis] // level.spacing[axis]), size - 1)
            ranges.append(range(index, index + 1))
    return ranges


def estimate_decoded_bytes(tensor: OpenTensor, level: Level, ranges: Sequence[range]) -> int:
    """Estimate the bytes that the server decodes to read `ranges` of `level`."""
    info = tensor.info
    # A level that is not native is computed from the full-resolution data.
    if info.member_layout:  # At least one block of each member is read.
        return len(info.member_layout.names) * math.prod(info.chunk_shape) * info.dtype.itemsize
    source_shape = level.shape if level.native else info.shape
    pixel_count = 1
    for axis, (indices, chunk_size) in enumerate(zip(ranges, info.chunk_shape, strict=True)):
        source_length = len(indices) * (1 if level.native else level.factors[axis])
        pixel_count *= min(max(source_length, chunk_size), source_shape[axis])
    return pixel_count * info.dtype.itemsize


def _read_planes(tensor: OpenTensor, level: Level, channels: range) -> list[Pixels]:
    """Return, by channel, the middle plane and two more planes if they are cheap to decode."""
    ranges = _choose_sample_planes(tensor, level, channels)
    if isinstance(level, SampledLevel) and tensor.client.connection.is_own_server:
        # The same pixels come sooner from the level itself, which is about to be displayed.
        ranges = [
            range(indices.start * step, indices[-1] * step + 1, indices.step * step)
            for indices, step in zip(ranges, level.steps, strict=True)
        ]
        level = level.base
    return _split_channels(tensor, tensor.get_reader(level).preview_ranges(ranges), channels)


def _read_scattered_tiles(tensor: OpenTensor, channels: range) -> list[Pixels]:
    """Return, by channel, tiles from all over the middle plane of level 0."""
    level = tensor.levels[0]
    reader = tensor.get_reader(tensor.sampled_levels.get(level, level))
    tile_bytes = math.prod(tensor.get_reader(level).tile_shape) * reader.dtype.itemsize
    count = max(1, min(_MAX_TILES_PER_AXIS, math.isqrt(_MAX_EXTRA_DECODED_BYTES // tile_bytes)))
    spans_by_axis = [[span] for span in get_middle_plane(tensor, reader.level, channels)]
    for axis in tensor.layout.plane_axes:
        size, side = reader.shape[axis], reader.tile_shape[axis]
        starts = sorted({(2 * i + 1) * size // (2 * count) // side * side for i in range(count)})
        spans_by_axis[axis] = [range(start, min(start + side, size)) for start in starts]
    reads = [run_in_background(partial(reader.preview_ranges, r)) for r in product(*spans_by_axis)]
    return _concatenate_reads(tensor, reads, channels)


def _read_members(tensor: OpenTensor, layout: MemberLayout, channels: range) -> list[Pixels]:
    """Return, by channel, the centres of members from all over a plate or a mosaic."""
    plane_axes = tensor.layout.plane_axes
    min_side = min(layout.boxes[0][2:])
    fine_levels = (
        level for level in tensor.levels if level.factors[plane_axes[1]] * _MEMBER_SIDE <= min_side
    )
    level = [tensor.levels[0], *fine_levels][-1]
    reader, reads = tensor.get_reader(level), []
    count = min(len(layout.names), _MAX_SAMPLED_MEMBERS)
    for member in np.linspace(0, len(layout.names) - 1, count).astype(int):
        ranges = get_middle_plane(tensor, level, channels)
        bounds = zip(plane_axes, layout.starts[member], layout.stops[member], strict=True)
        for axis, start, stop in bounds:
            indices = range(start // level.factors[axis], -(-stop // level.factors[axis]))
            ranges[axis] = indices[max(0, len(indices) - _MEMBER_SIDE) // 2 :][:_MEMBER_SIDE]
        reads.append(run_in_background(partial(reader.preview_ranges, ranges)))
    return _concatenate_reads(tensor, reads, channels)


def _concatenate_reads(
    tensor: OpenTensor, reads: Sequence[Future[Pixels]], channels: range
) -> list[Pixels]:
    tiles = [_split_channels(tensor, read.result(), channels) for read in reads]
    return [np.concatenate(parts, axis=None) for parts in zip(*tiles, strict=True)]


def _split_channels(tensor: OpenTensor, pixels: Pixels, channels: range) -> list[Pixels]:
    axis = tensor.layout.channel_axis
    return [pixels if axis is None else pixels.take(i, axis) for i in range(len(channels))]


def _group_channels(channels: Sequence[int]) -> list[range]:
    """Return one range if `channels` are consecutive, and otherwise one range per channel."""
    if not channels:
        return []
    full_range = range(min(channels), max(channels) + 1)
    if list(channels) == list(full_range):
        return [full_range]
    return [range(channel, channel + 1) for channel in channels]


def _choose_sample_planes(tensor: OpenTensor, level: Level, channels: range) -> list[range]:
    """Return up to three planes along the longest slider axis, as the cost allows."""
    ranges = get_middle_plane(tensor, level, channels)
    slider_axes = [
        axis.tensor_axis for axis in tensor.layout.axes[:-2] if axis.tensor_axis is not None
    ]
    if not slider_axes or tensor.info.absent_planes:
        return ranges
    decoded_level = tensor.levels[-1]
    decoded_ranges = get_middle_plane(tensor, decoded_level, channels)
    if 2 * estimate_decoded_bytes(tensor, decoded_level, decoded_ranges) > _MAX_EXTRA_DECODED_BYTES:
        return ranges
    axis = max(slider_axes, key=lambda axis: level.shape[axis])
    step = math.ceil(level.shape[axis] / 3)
    plane_indices = range(ranges[axis].start % step, level.shape[axis], step)
    return [*ranges[:axis], plane_indices, *ranges[axis + 1 :]]


def _compute_contrast_range(
    limits: ContrastLimits, data_range: ContrastLimits, dtype: np.dtype[np.generic]
) -> ContrastLimits:
    """Return the range of the contrast slider, which contains `limits` and `data_range`.

    Integers of up to 16 bits get the range of `dtype`. With a wider type, that would make the
    slider too coarse to use.
    """
    low = min(limits[0], data_range[0])
    high = max(limits[1], data_range[1])
    dtype_range = _get_dtype_range(dtype)
    if dtype_range and dtype.itemsize <= 2:
        return min(low, dtype_range[0]), max(high, dtype_range[1])
    span = high - low
    padded_low = 0.0 if low >= 0 else low - span
    padded_high = high + span
    if math.isfinite(padded_high - padded_low):
        return padded_low, padded_high
    return low, high


def _get_dtype_range(dtype: np.dtype[np.generic]) -> ContrastLimits | None:
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind in "iu":
        integer_info = np.iinfo(dtype.str)
        return float(integer_info.min), float(integer_info.max)
    return None
