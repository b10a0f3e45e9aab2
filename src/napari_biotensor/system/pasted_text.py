"""Remove the spaces and quotation marks that text acquires when it is copied and pasted."""

import os

_QUOTE_PAIRS = ('""', "''", "“”", "‘’", "<>", "``")


def strip_quotes(text: str) -> str:
    """Return `text` without the whitespace and the one pair of quotation marks around it."""
    text = text.lstrip("\ufeff\u202a").strip()
    is_quoted = len(text) > 1 and text[0] + text[-1] in _QUOTE_PAIRS
    return text[1:-1].strip() if is_quoted else text


def expand_path(path: str | os.PathLike[str]) -> str:
    """Expand "~" in `path`. Unless the path exists as it is, also apply `strip_quotes`."""
    text = os.fspath(path)
    return os.path.expanduser(text if os.path.lexists(text) else strip_quotes(text))
