"""Unoptimized reference implementations of the protocol's downsampling methods."""

import math

import numpy as np


def downsample_nearest(pixels, factors):
    return pixels[tuple(slice(None, None, factor) for factor in factors)]


def downsample_area(pixels, factors):
    """Average each block, padding the edge by repeating the last pixel.

    Sums of small integers are exact in floating point, so this is valid for all `factors`.
    """
    means = pixels.astype(np.result_type(pixels, "f4" if pixels.dtype.kind in "fc" else "f8"))
    for axis, factor in reversed(list(enumerate(factors))):
        size = pixels.shape[axis]
        padded_size = math.ceil(size / factor) * factor
        block_indices = np.minimum(np.arange(padded_size), size - 1).reshape(-1, factor)
        means = means.take(block_indices, axis).mean(axis + 1)
    if pixels.dtype.kind == "b":
        return means > 0
    return (np.rint(means) if pixels.dtype.kind in "iu" else means).astype(pixels.dtype)


def downsample_reference(pixels, factors, method):
    if method == "area":
        return downsample_area(pixels, factors)
    return downsample_nearest(pixels, factors)
