"""The order in which "well 2" precedes "well 10"."""

import re

_MAX_DIGITS = 20


def get_natural_key(text: str) -> str:
    """Return a case-insensitive sort key that compares runs of digits as numbers."""
    return re.sub(r"\d+", lambda match: match[0].zfill(_MAX_DIGITS), text.casefold())
