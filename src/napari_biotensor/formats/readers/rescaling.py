"""Convert stored values to physical values with the slope and intercept of medical formats."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from napari_biotensor.core.grid import Pixels


class LinearRescale(NamedTuple):
    """The mapping `stored_value * slope + intercept`. The default is the identity."""

    slope: float = 1.0
    intercept: float = 0.0


def get_rescaled_dtype(
    stored_dtype: np.dtype[Any], rescales: Collection[LinearRescale]
) -> np.dtype[Any]:
    """Return a dtype that represents the output of all `rescales`, preferring integer dtypes."""
    if all(rescale == LinearRescale() for rescale in rescales):
        return stored_dtype
    coefficients = (coefficient for rescale in rescales for coefficient in rescale)
    if stored_dtype.kind in "iu" and all(float(value).is_integer() for value in coefficients):
        limits = np.iinfo(stored_dtype)
        extrema = [
            limit * slope + intercept
            for slope, intercept in rescales
            for limit in (limits.min, limits.max)
        ]
        for candidate in (np.int16, np.int32):
            if np.iinfo(candidate).min <= min(extrema) and max(extrema) <= np.iinfo(candidate).max:
                return np.dtype(candidate)
    return np.result_type(stored_dtype, np.float64)


def apply_rescale(pixels: Pixels, rescale: LinearRescale, dtype: np.dtype[Any]) -> Pixels:
    """Return `pixels` mapped by `rescale` and cast to `dtype`."""
    if rescale != LinearRescale():
        float_dtype = np.result_type(dtype, np.float64)
        pixels = pixels.astype(float_dtype) * rescale.slope + rescale.intercept
    return pixels.astype(dtype, copy=False)
