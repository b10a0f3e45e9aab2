"""Regions with holes or several parts, as one closed outline.

The outline joins its rings by edges that it traverses in both directions, and which so enclose
nothing. napari draws such an outline as the region itself.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vertex = tuple[float, float]
# Its first vertex is not repeated at its end.
Ring = list[Vertex]
# An outer ring, followed by its holes.
Part = list[Ring]

_SHEARED_ELLIPSE_VERTEX_COUNT = 64
# Ignoring a shear up to this moves an outline less than replacing it by that many vertices does.
_MAX_SEMI_AXIS_COSINE = 1e-3


class Ellipse(NamedTuple):
    """An ellipse whose first radius is turned by `rotation` radians from +x toward +y."""

    center: Vertex
    radii: Vertex
    rotation: float


def join_rings(parts: Sequence[Part]) -> Ring:
    """Return the outline of `parts`. Holes run against the direction of outer rings."""
    rings = [ring for part in parts for ring in part]
    if len(rings) == 1:
        return rings[0]
    outline: Ring = []
    for part in parts:
        for index, ring in enumerate(part):
            is_reversed = (compute_area(ring) < 0) == (index == 0)
            outline += [ring[0], *(ring[:0:-1] if is_reversed else ring[1:]), ring[0]]
            if ring is not rings[0]:
                outline.append(outline[0])
    return _remove_repeats(outline)


def split_outline(outline: Ring) -> list[Part]:
    """Return the parts of the region in `outline`, by the even-odd rule."""
    if len(set(outline)) == len(outline):
        return [[outline]]
    outline = _remove_repeats(outline)
    edges = list(zip(outline, outline[1:] + outline[:1], strict=True))
    edge_counts = Counter(edges)
    # Each ring ends where the path returns to a vertex, once the joining edges are left out.
    rings: list[Ring] = []
    open_paths: dict[Vertex, Ring] = {}
    for start, end in edges:
        if edge_counts[end, start]:
            continue
        path = open_paths.pop(start, [])
        path.append(start)
        if end == path[0]:
            rings.append(path)
        else:
            open_paths[end] = path
    return group_rings(rings) if rings and not open_paths else [[outline]]


def group_rings(rings: Sequence[Ring]) -> list[Part]:
    """Return `rings` as parts. A ring directly inside an outer ring is a hole in it."""
    rings = sorted(rings, key=lambda ring: -abs(compute_area(ring)))
    arrays = [np.array(ring) for ring in rings]
    bounds = np.array([[array.min(0), array.max(0)] for array in arrays]).reshape(-1, 2, 2)
    parts: dict[int, Part] = {}
    for index, ring in enumerate(rings):
        lows, highs = bounds[:index, 0], bounds[:index, 1]
        is_in_bounds = ((lows <= bounds[index, 0]) & (highs >= bounds[index, 1])).all(1)
        larger_indices = np.flatnonzero(is_in_bounds)[::-1].tolist()
        parent = next((i for i in larger_indices if _contains_ring(arrays[i], ring)), None)
        if parent in parts:
            parts[parent].append(ring)
        else:
            parts[index] = [ring]
    return list(parts.values())


def compute_area(ring: Ring) -> float:
    """Return the area inside `ring`, which is positive if it turns from +x toward +y."""
    x0, y0 = ring[0]
    edges = zip(ring, ring[1:] + ring[:1], strict=True)
    return sum((ax - x0) * (by - y0) - (bx - x0) * (ay - y0) for (ax, ay), (bx, by) in edges) / 2


def sample_ellipse(center: Vertex, radii: Vertex, rotation: float, vertex_count: int) -> Ring:
    return _sample_outline(center, get_semi_axes(radii, rotation), vertex_count)


def get_semi_axes(radii: ArrayLike, rotation: float) -> NDArray[np.float64]:
    """Return the x and y of the two semi-axes of an ellipse, one row each."""
    cos, sin = math.cos(rotation), math.sin(rotation)
    return np.asarray(np.reshape(radii, (2, 1)) * [[cos, sin], [-sin, cos]], np.float64)


def build_ellipse(center: Vertex, semi_axes: NDArray[np.float64]) -> Ellipse | Ring:
    """Return the ellipse with the rows of `semi_axes`, or its outline if they are sheared."""
    first, second = semi_axes
    radii = math.hypot(*first), math.hypot(*second)
    if abs(first @ second) > _MAX_SEMI_AXIS_COSINE * math.prod(radii):
        return _sample_outline(center, semi_axes, _SHEARED_ELLIPSE_VERTEX_COUNT)
    return Ellipse(center, radii, math.atan2(first[1], first[0]))


def _sample_outline(center: Vertex, semi_axes: NDArray[np.float64], vertex_count: int) -> Ring:
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    offsets = np.column_stack([np.cos(angles), np.sin(angles)]) @ semi_axes
    return [(x, y) for x, y in (offsets + center).tolist()]


def _remove_repeats(outline: Ring) -> Ring:
    following = outline[1:] + outline[:1]
    vertices = [a for a, b in zip(outline, following, strict=True) if a != b]
    return vertices or outline[:1]


def _contains_ring(outer: np.ndarray, ring: Ring) -> bool:
    """Return whether most of three points on `ring` are inside `outer`, which it may touch."""
    ends = np.roll(outer, -1, 0)
    inside_count = 0
    for index in (0, len(ring) // 3, 2 * len(ring) // 3):
        x, y = np.add(ring[index], ring[index - 1]) / 2
        is_crossing = (outer[:, 1] > y) != (ends[:, 1] > y)
        (ax, ay), (bx, by) = outer[is_crossing].T, ends[is_crossing].T
        inside_count += int(np.sum(x < ax + (y - ay) * (bx - ax) / (by - ay))) % 2
    return inside_count >= 2
