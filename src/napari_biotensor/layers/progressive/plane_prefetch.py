"""Prefetch for 2-D views: the first plane, and previews for the next drag or pan."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product

from napari_biotensor.client.chunks.partial_read import PartialRead
from napari_biotensor.client.scheduling.requests import ChunkRequest, Priority
from napari_biotensor.core.ranges import iter_chunk_indices
from napari_biotensor.layers.loading.contrast import get_middle_plane
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.progressive.plane_load import PlaneLoad
from napari_biotensor.layers.progressive.previews import (
    MAX_OPTIONAL_SOURCE_BYTES,
    LevelRegion,
    choose_preview,
)

# The time on the connection or in the server, for all layers together.
_MAX_SECONDS = 1.5
_MAX_PLANE_COUNT = 96
_MAX_PLANE_PIXELS = 2**14
_MAX_SURROUNDING_PIXELS = 2**17
# The longest sides of a preview, and of a level that fits a typical canvas.
_OVERVIEW_SIDES = (256, 1024)


def prefetch_previews(
    load: PlaneLoad, slider_axes: Sequence[int], layer_count: int
) -> list[ChunkRequest]:
    """Request previews of the nearby planes along the tensor's `slider_axes`, and around the view.

    `layer_count` layers share the time limit.
    """
    region, max_seconds = load.region, _MAX_SECONDS / layer_count
    requests = []
    if preview := choose_preview(region, load.substitutes, _MAX_PLANE_PIXELS):
        planes = islice(_iter_nearby_planes(preview, slider_axes), _MAX_PLANE_COUNT)
        requests.append(_request_regions(preview, planes, max_seconds))
    surroundings = list(region.ranges)
    for axis in load.tensor_axes.values():
        indices, size = region.ranges[axis], region.reader.shape[axis]
        margin = len(indices)
        surroundings[axis] = range(max(0, indices.start - margin), min(size, indices.stop + margin))
    target = LevelRegion(region.reader, surroundings)
    if preview := choose_preview(target, load.substitutes, _MAX_SURROUNDING_PIXELS):
        requests.append(_request_regions(preview, [preview.ranges], max_seconds))
    return list(filter(None, requests))


def prefetch_overview(requests: Sequence[LayerRequest]) -> None:
    """Request the plane that is displayed first, so that it arrives while napari adds layers."""
    for max_side, request in product(_OVERVIEW_SIDES, requests):
        tensor, channel = request.tensor, request.channel
        is_visible = tensor.is_labels or tensor.channel_displays[channel].visible
        levels = [
            level
            for level in (*tensor.levels, *tensor.sampled_levels.values())
            if all(level.shape[axis] <= max_side for axis in tensor.layout.plane_axes)
        ]
        if levels and is_visible and not any(other.view_link for other in requests):
            level = max(levels, key=lambda level: math.prod(level.shape))
            ranges = get_middle_plane(tensor, level, range(channel, channel + 1))
            region = LevelRegion(tensor.get_reader(level), ranges)
            if region.source_bytes <= MAX_OPTIONAL_SOURCE_BYTES:
                PartialRead(*region, lambda: None).start_requests(Priority.READ)


def _iter_nearby_planes(region: LevelRegion, axes: Sequence[int]) -> Iterator[list[range]]:
    """Yield the ranges of `region` in the other planes along `axes`, nearest first."""
    for distance in range(1, _MAX_PLANE_COUNT):
        for axis in axes:
            for index in (region.ranges[axis][-1] + distance, region.ranges[axis][0] - distance):
                if 0 <= index < region.reader.shape[axis]:
                    ranges = list(region.ranges)
                    ranges[axis] = range(index, index + 1)
                    yield ranges


def _request_regions(
    first: LevelRegion, range_lists: Iterable[Sequence[range]], max_seconds: float
) -> ChunkRequest | None:
    """Request the chunks of `range_lists`, in the level of `first`, that fit in `max_seconds`."""
    if not first.reader.is_planned:
        return None
    fetcher, _ = first.reader.choose_fetcher(first.ranges)
    indices = (i for ranges in range_lists for i in iter_chunk_indices(ranges, fetcher.chunk_shape))
    max_count = int(max_seconds / fetcher.estimate_seconds(1))
    return fetcher.prefetch_chunks(
        list(dict.fromkeys(islice(indices, max_count))), Priority.PREFETCH
    )
