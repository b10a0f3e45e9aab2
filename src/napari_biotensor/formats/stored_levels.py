"""The spacing, origin and integer factors of the levels that a file stores."""

import math
from functools import lru_cache

from napari_biotensor.core.downsampling import STORED
from napari_biotensor.core.grid import Shape
from napari_biotensor.core.pyramid import Level, matches_factors
from napari_biotensor.formats.model import Tensor


def describe_stored_levels(tensor: Tensor) -> list[Level]:
    """Return a `Level` for each of `tensor.levels`."""
    levels = [
        _describe_level(tensor.shape, stored.shape, stored.factors, stored.origin)
        for stored in tensor.levels
    ]
    used_factors = {
        level.factors
        for level in levels
        if matches_factors(level.shape, level.factors, tensor.shape)
    }
    for index, level in enumerate(levels):
        if not matches_factors(level.shape, level.factors, tensor.shape):
            # The factors only identify this level in a request, so they have to be unique.
            factors = tuple(map(math.ceil, level.spacing))
            while factors in used_factors and math.prod(factors) > 1:
                factors = tuple(factor + (factor > 1) for factor in factors)
            used_factors.add(factors)
            levels[index] = Level(
                factors, STORED, level.shape, True, spacing=level.spacing, origin=level.origin
            )
    return levels


def list_exact_factors(tensor: Tensor) -> tuple[Shape | None, ...]:
    """Return the factors of each of `tensor.levels`, or None where they are not integers."""
    return _list_exact_factors(tuple([(level.shape, level.factors) for level in tensor.levels]))


@lru_cache(256)  # The thousands of fields of a plate have the same levels.
def _list_exact_factors(
    levels: tuple[tuple[Shape, tuple[float, ...] | None], ...],
) -> tuple[Shape | None, ...]:
    described = (_describe_level(levels[0][0], *level, None) for level in levels)
    return tuple(level.factors if level.spacing == level.factors else None for level in described)


def _describe_level(
    base_shape: Shape,
    shape: Shape,
    declared_factors: tuple[float, ...] | None,
    declared_origin: tuple[float, ...] | None,
) -> Level:
    factors = _infer_factors(base_shape, shape, declared_factors)
    # Some writers declare the scale of level 0 for every level.
    if declared_factors and matches_factors(shape, declared_factors, base_shape):
        spacing, origin = declared_factors, declared_origin or ()
    elif matches_factors(shape, factors, base_shape):
        spacing, origin = tuple(map(float, factors)), ()
    else:
        ratios = zip(base_shape, shape, strict=True)
        spacing, origin = tuple(base / size if size else 1.0 for base, size in ratios), ()
    return Level(factors, STORED, shape, native=True, spacing=spacing, origin=origin)


def _infer_factors(
    base_shape: Shape, shape: Shape, declared_factors: tuple[float, ...] | None
) -> Shape:
    """Return the integer downsampling factors of a stored level.

    For each axis, use the factor that the file declares, or else the nearest power of two,
    provided that it agrees with the level's shape. Otherwise use the rounded ratio of the sizes.
    """
    factors = []
    for axis, (base_size, level_size) in enumerate(zip(base_shape, shape, strict=True)):
        ratio = base_size / level_size if base_size and level_size else 1.0
        declared_factor = round(declared_factors[axis]) if declared_factors else 0
        power_of_two = 2 ** round(math.log2(max(ratio, 1)))
        consistent_factors = (
            factor
            for factor in (declared_factor, power_of_two)
            if factor > 0 and abs(base_size / factor - level_size) < 1
        )
        factors.append(next(consistent_factors, max(1, round(ratio))))
    return tuple(factors)
