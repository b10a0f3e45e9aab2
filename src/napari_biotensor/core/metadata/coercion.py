"""Lenient accessors for untrusted JSON metadata. An invalid value is treated as missing."""

import math
from typing import Any


def get_nested(document: Any, *path: str | int) -> Any:
    """Return `document[path[0]][path[1]]...`, or None if any key or index is missing."""
    for key in path:
        try:
            document = document[key]
        except (KeyError, IndexError, TypeError):
            return None
    return document


def parse_float(value: Any) -> float | None:
    """Return `value` as a finite float, or None. Text may have a decimal comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return parsed if math.isfinite(parsed) else None


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and an empty list otherwise."""
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Return a string or number as a string, and "" for any other type."""
    return str(value) if isinstance(value, str | int | float) else ""
