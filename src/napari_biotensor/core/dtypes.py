"""Parsing and normalization of pixel dtypes."""

from functools import lru_cache
from typing import Any

import numpy as np

# Booleans, integers, floats and complex numbers.
PIXEL_KINDS = "biufc"


@lru_cache(maxsize=256)
def parse_dtype(text: str) -> np.dtype[Any]:
    """Parse a NumPy dtype string. Raise ValueError unless it names a numeric dtype."""
    try:
        dtype = np.dtype(text)
    except (TypeError, SyntaxError) as error:
        raise ValueError(f"unknown dtype {text!r}") from error
    if not text or dtype.kind not in PIXEL_KINDS:
        raise ValueError(f"dtype {text!r} is not numeric")
    return dtype


def to_native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype` in this machine's byte order."""
    return dtype.newbyteorder("=")
