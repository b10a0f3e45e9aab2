"""Bit-exact implementations of the protocol's downsampling methods, "nearest" and "area"."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from napari_biotensor.core.grid import Pixels, ceil_div, make_full_box
from napari_biotensor.errors import InvalidRequestError

NEAREST = "nearest"
AREA = "area"
STORED = "precompute"

_METHOD_BY_ALIAS = {
    **dict.fromkeys(("", NEAREST, "stride", "decimate"), NEAREST),
    **dict.fromkeys((AREA, "mean", "linear"), AREA),
    **dict.fromkeys((STORED, "precomputed"), STORED),
}
# Up to this factor, adding strided views is faster than summing a reshaped axis.
_MAX_STRIDED_FACTOR = 8


def parse_method(name: str) -> str:
    """Return `NEAREST`, `AREA` or `STORED` for a reduction method's name or alias."""
    try:
        return _METHOD_BY_ALIAS[name.strip().lower()]
    except KeyError:
        raise InvalidRequestError(
            f"reduction_method must be 'nearest', 'area' or 'precompute'; got {name!r}.",
            "unknown_method",
        ) from None


def downsample_array(pixels: Pixels, factors: Sequence[int], method: str) -> Pixels:
    """Reduce each block to its first sample (`NEAREST`) or its mean (`AREA`), in the same dtype."""
    if method == NEAREST or math.prod(factors) == 1:
        key: tuple[Any, ...] = (*(slice(None, None, factor) for factor in factors), ...)
        return np.asarray(pixels[key])
    pixels = _pad_to_multiple(pixels, factors)
    dtype = pixels.dtype
    if dtype.kind == "b":
        return _sum_blocks(pixels, factors, dtype)
    if dtype.kind in "fc":
        return _average_blocks(pixels, factors, np.result_type(dtype, np.float32)).astype(dtype)
    if supports_cascaded_sums(dtype, factors, method):
        return downsample_levels(pixels, [factors], method)[0]
    return _round_to_dtype(_average_blocks(pixels, factors, np.dtype(np.float64)), dtype)


def supports_cascaded_sums(dtype: np.dtype[Any], factors: Sequence[int], method: str) -> bool:
    """Return whether a level's means can be computed exactly from a finer level's block sums."""
    block_size = math.prod(factors)
    is_exact = dtype.kind in "iu" and dtype.itemsize < 8 and block_size.bit_count() == 1
    return method == AREA and block_size > 1 and is_exact


def downsample_levels(
    pixels: Pixels, level_factors: Sequence[Sequence[int]], method: str
) -> list[Pixels]:
    """Downsample by each entry of `level_factors`, which must be a multiple of the previous one."""
    dtype, shape = pixels.dtype, pixels.shape
    if not supports_cascaded_sums(dtype, level_factors[-1], method):
        return [downsample_array(pixels, factors, method) for factors in level_factors]
    sums = _pad_to_multiple(pixels, level_factors[-1])
    levels = []
    for previous_factors, factors in pairwise([(1,) * len(shape), *level_factors]):
        shift = math.prod(factors).bit_length() - 1
        sum_itemsize = next(size for size in (2, 4, 8) if size * 8 >= dtype.itemsize * 8 + shift)
        sum_dtype = np.dtype(f"{dtype.kind}{sum_itemsize}")
        sums = _sum_blocks(sums, ceil_div(factors, previous_factors), sum_dtype)
        # Round half to even: add half the divisor minus 1, plus 1 if the quotient is odd.
        means = sums >> shift
        means &= 1
        means += sums
        means += 2 ** (shift - 1) - 1
        means >>= shift
        levels.append(means[make_full_box(ceil_div(shape, factors))].astype(dtype))
    return levels


def _pad_to_multiple(pixels: Pixels, factors: Sequence[int]) -> Pixels:
    padding = [(0, -size % factor) for size, factor in zip(pixels.shape, factors, strict=True)]
    return np.pad(pixels, padding, mode="edge") if any(after for _, after in padding) else pixels


def _sum_blocks(pixels: Pixels, factors: Sequence[int], dtype: np.dtype[Any]) -> Pixels:
    # Leading axes first: contiguous rows add fastest, and the strided last axis gets less data.
    for axis, factor in enumerate(factors):
        if factor == 1:
            continue
        blocks = _split_axis(pixels, axis, factor)
        if factor > _MAX_STRIDED_FACTOR:
            pixels = blocks.sum(axis + 1, dtype=dtype)
            continue
        first, second, *remaining = np.moveaxis(blocks, axis + 1, 0)
        pixels = np.add(first, second, dtype=dtype)
        for samples in remaining:
            pixels += samples
    return pixels


def _average_blocks(pixels: Pixels, factors: Sequence[int], dtype: np.dtype[Any]) -> Pixels:
    # The axis order affects floating-point rounding. The protocol reduces the last axis first.
    with np.errstate(invalid="ignore", over="ignore"):
        for axis in reversed(range(pixels.ndim)):
            if factors[axis] > 1:
                blocks = _split_axis(np.ascontiguousarray(pixels, dtype), axis, factors[axis])
                pixels = blocks.mean(axis + 1)
    return pixels


def _round_to_dtype(means: Pixels, dtype: np.dtype[Any]) -> Pixels:
    limits = np.iinfo(dtype)
    # As a float, the largest 64-bit integer rounds up out of range, so it is set after the cast.
    is_saturated = means >= float(limits.max)
    rounded: Pixels = np.where(is_saturated, 0, np.rint(means)).astype(dtype)
    rounded[is_saturated] = limits.max
    return rounded


def _split_axis(pixels: Pixels, axis: int, factor: int) -> Pixels:
    shape = pixels.shape
    return pixels.reshape(*shape[:axis], shape[axis] // factor, factor, *shape[axis + 1 :])
