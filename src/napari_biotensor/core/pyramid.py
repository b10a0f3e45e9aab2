"""Resolution pyramids: validate the levels that a file or server reports, and add coarser ones."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import mul

from napari_biotensor.core import axes
from napari_biotensor.core.downsampling import AREA, NEAREST
from napari_biotensor.core.grid import Shape, ceil_div

# napari reads an entire plane of the coarsest level at every slider step, so it must be small.
_MAX_COARSEST_SIDE = 1024
# Computing a level reads all of level 0, so none is added if a reported level is this small.
_MAX_REPORTED_PLANE_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class Level:
    """One resolution level of a tensor.

    Attributes
    ----------
    factors : tuple of int
        Downsampling factor along each axis, relative to level 0, rounded to an integer.
    method : {"nearest", "area", "precompute"}
        Whether the level is sampled, averaged, or read from the file's own pyramid.
    shape : tuple of int
        Shape of the level.
    native : bool
        Whether the level is stored in the file.
    chunk_shape : tuple of int
        Shape of its transfer chunks; empty if the server does not report it.
    tile_shape : tuple of int
        Shape of the smaller chunks in which a view is transferred; empty likewise.
    spacing : tuple of float
        Exact distance between its pixels along each axis, in pixels of level 0.
    origin : tuple of float
        Centre of its first pixel, in pixels of level 0.
    """

    factors: Shape
    method: str
    shape: Shape
    native: bool = False
    chunk_shape: Shape = field(default=(), compare=False)
    tile_shape: Shape = field(default=(), compare=False)
    spacing: tuple[float, ...] = field(default=(), compare=False)
    origin: tuple[float, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spacing", self.spacing or tuple(map(float, self.factors)))
        # A sampled pixel is at the start of its block, and any other in the middle.
        centers = (0.0 if self.method == NEAREST else (step - 1) / 2 for step in self.spacing)
        object.__setattr__(self, "origin", self.origin or tuple(centers))

    @property
    def is_reduced(self) -> bool:
        """Whether the level is smaller than level 0."""
        return any(factor > 1 for factor in self.factors)


@dataclass(frozen=True, kw_only=True)
class SampledLevel(Level):
    """Every n-th pixel of the level `base`, with one n for each axis in `steps`."""

    base: Level
    steps: Shape


def make_sampled_level(base: Level, chunk_shape: Shape, steps: Shape) -> SampledLevel:
    """Return a sample of `base`. Each of its chunks comes from a box of at most `chunk_shape`."""
    shape = ceil_div(base.shape, steps)
    sampled_chunk_shape = tuple(
        size if chunk_size >= base_size else max(1, chunk_size // step)
        for chunk_size, step, size, base_size in zip(
            chunk_shape, steps, shape, base.shape, strict=True
        )
    )
    return SampledLevel(
        tuple(map(mul, base.factors, steps)),
        f"{base.method} {steps}",
        shape,
        base.native,
        sampled_chunk_shape,
        base=base,
        steps=steps,
    )


def count_source_pixels(level: Level) -> int:
    """Return the number of pixels that a server reads for each pixel of `level`."""
    if isinstance(level, SampledLevel):
        return math.prod(level.steps) * count_source_pixels(level.base)
    return 1 if level.native else math.prod(level.factors)


def make_computed_level(shape: Shape, factors: Sequence[int], method: str) -> Level:
    """Return the level that results from downsampling an array of `shape` by `factors`."""
    return Level(tuple(factors), method, ceil_div(shape, factors))


def build_pyramid(
    reported_levels: Iterable[Level], dim_labels: Sequence[str], shape: Shape, *, is_label_set: bool
) -> tuple[Level, ...]:
    """Return level 0, the valid `reported_levels`, and any computed levels needed for display.

    Computed levels use `NEAREST` if `is_label_set` is true, and `AREA` otherwise.
    """
    levels = _select_valid_levels(list(reported_levels), shape)
    if not levels or levels[0].is_reduced:
        levels.insert(0, make_computed_level(shape, (1,) * len(shape), NEAREST))
    plane_axes = axes.get_plane_axes(dim_labels, shape)
    coarsest = levels[-1]
    if len(plane_axes) < 2 or (
        coarsest.is_reduced
        and math.prod(coarsest.shape[axis] for axis in plane_axes) <= _MAX_REPORTED_PLANE_PIXELS
    ):
        return tuple(levels)
    while any(coarsest.shape[axis] > _MAX_COARSEST_SIDE for axis in plane_axes):
        factors = [
            factor * 2 if axis in plane_axes and coarsest.shape[axis] > 1 else factor
            for axis, factor in enumerate(coarsest.factors)
        ]
        coarsest = make_computed_level(shape, factors, NEAREST if is_label_set else AREA)
        levels.append(coarsest)
    return tuple(levels)


def _select_valid_levels(levels: list[Level], shape: Shape) -> list[Level]:
    # A request identifies a level by its factors, so levels with equal factors are ambiguous.
    count_by_factors = Counter(level.factors for level in levels)
    valid_levels: list[Level] = []
    for level in levels:
        if (
            count_by_factors[level.factors] == 1
            and _is_valid_level(level, shape)
            and (not valid_levels or _is_coarser(level, valid_levels[-1]))
        ):
            valid_levels.append(level)
    return valid_levels


def matches_factors(level_shape: Shape, factors: Sequence[float], shape: Shape) -> bool:
    """Return whether a stored level of `level_shape` is `shape` divided by `factors`."""
    # Writers round up or down, and slide scanners drop a few pixels at the edge.
    return all(
        size == full_size
        if factor == 1
        else size > 0 and factor > 1 and abs(size - full_size / factor) < 1 + size / 200
        for size, full_size, factor in zip(level_shape, shape, factors, strict=True)
    )


def _is_valid_level(level: Level, shape: Shape) -> bool:
    vectors = (level.factors, level.shape, level.spacing, level.origin)
    if any(len(vector) != len(shape) for vector in vectors) or min(level.factors, default=1) < 1:
        return False
    if not level.native:
        return level.shape == ceil_div(shape, level.factors)
    is_finite = all(map(math.isfinite, level.origin))
    return is_finite and matches_factors(level.shape, level.spacing, shape)


def _is_coarser(level: Level, previous: Level) -> bool:
    return level.shape != previous.shape and all(
        size <= previous_size
        for size, previous_size in zip(level.shape, previous.shape, strict=True)
    )
