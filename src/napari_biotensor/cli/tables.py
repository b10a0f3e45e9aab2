"""Aligned text output."""

import unicodedata
from collections.abc import Iterable


def print_table(rows: Iterable[tuple[str, ...]]) -> None:
    """Print aligned columns. Cells are never wrapped or truncated, so that ids can be copied."""
    escaped_rows = [[_escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        padded_cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(padded_cells).rstrip())


def _escape_unprintable(text: str) -> str:
    """Escape control characters, so that a file name cannot inject terminal escape sequences."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or unicodedata.category(character) == "Zs"
        else ascii(character)[1:-1]
        for character in text
    )
