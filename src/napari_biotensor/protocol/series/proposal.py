"""Propose the pattern of a series from its file names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from napari_biotensor.core.natural_order import get_natural_key
from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.protocol.series.listing import list_series
from napari_biotensor.protocol.series.pattern import escape_literal, parse_pattern

_PREFIXES_BY_LABEL = {
    "t": ("t", "tp", "tl", "time", "timepoint", "frame"),
    "z": ("z", "zs", "slice", "plane"),
    "c": ("c", "ch", "chan", "channel", "w", "wave"),
    "position": ("p", "pos", "position", "s", "site", "xy", "m", "f", "field", "tile"),
}
_LABEL_BY_PREFIX = {
    prefix: label for label, texts in _PREFIXES_BY_LABEL.items() for prefix in texts
}
_SEPARATOR_PATTERN = re.compile(r"([\W_]+)")
_NUMBER_PATTERN = re.compile(r"([0-9]+)")
_WELL_PATTERN = re.compile(r"[A-P][0-9]{1,2}")
_UNNAMED_LABEL = "index"


class _Column(NamedTuple):
    """One part of every name, and the axis that it suggests; "" for constant text."""

    texts: Sequence[str]
    label: str


def propose_pattern(names: Collection[str]) -> str:
    """Return the pattern of the largest group of similar `names`. Raise if no two are similar."""
    groups: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for name in names:
        parts = _SEPARATOR_PATTERN.split(name)
        groups[(*parts[1::2], parts[-1].lower())].append(parts)
    rows = max(groups.values(), key=len, default=[])
    if len(rows) < 2:
        raise InvalidRequestError("No two images have similar names.", "bad_pattern")
    return "".join(_format_columns(_split_columns(rows), is_restricted=False))


def describe_selection(names: Collection[str], all_names: Collection[str]) -> str:
    """Return a pattern that matches exactly `names` among the `all_names` of their directory."""
    rows = [_SEPARATOR_PATTERN.split(name) for name in names]
    if len({(*parts[1::2], parts[-1].lower()) for parts in rows}) == 1:
        for is_restricted in (False, True):
            pattern = "".join(_format_columns(_split_columns(rows), is_restricted=is_restricted))
            with suppress(BiotensorError):
                if set(list_series(parse_pattern(pattern), all_names).list_names()) == set(names):
                    return pattern
    suffix = os.path.commonprefix([os.path.splitext(name)[1] for name in names])  # noqa: RUF071
    suffix = suffix if all(name.endswith(suffix) for name in names) else ""
    stems = [name.removesuffix(suffix) for name in names]
    return f"{{{_UNNAMED_LABEL}={_format_values(stems)}}}{escape_literal(suffix)}"


def _split_columns(rows: Sequence[Sequence[str]]) -> list[_Column]:
    """Split each word into its numbers and letters, if it has the same letters in every name."""
    columns: list[_Column] = []
    *words, suffixes = zip(*rows, strict=True)
    for texts in words:
        pieces = [_NUMBER_PATTERN.split(text) for text in set(texts)]
        if len({tuple(parts[::2]) for parts in pieces}) > 1 or len(pieces) == 1:
            is_well = all(map(_WELL_PATTERN.fullmatch, set(texts)))
            columns.append(_Column(texts, "" if len(pieces) == 1 else "well" if is_well else "c"))
            continue
        for part_texts in zip(*map(_NUMBER_PATTERN.split, texts), strict=True):
            label = ""
            if len(set(part_texts)) > 1:
                prefixes = re.findall(r"[^\W\d_]+|\d", "".join(c.texts[0] for c in columns))
                label = _LABEL_BY_PREFIX.get("".join(prefixes[-1:]).lower(), _UNNAMED_LABEL)
            columns.append(_Column(part_texts, label))
    return [*columns, _Column(suffixes[:1], "")]


def _format_columns(columns: Sequence[_Column], *, is_restricted: bool) -> list[str]:
    axis_indices = [index for index, column in enumerate(columns) if column.label]
    # A running number or a time of day is no axis, since the other parts tell the files apart.
    for index in sorted(
        axis_indices,
        key=lambda i: (columns[i].label != _UNNAMED_LABEL, -len(set(columns[i].texts))),
    ):
        others = [columns[other].texts for other in axis_indices if other != index]
        if others and len(set(zip(*others, strict=True))) == len(others[0]):
            axis_indices.remove(index)
    parts, label_counts = [], Counter[str]()
    for index, (texts, label) in enumerate(columns):
        if index not in axis_indices:
            parts.append("*" if label else escape_literal(texts[0]))
            continue
        label_counts[label] += 1
        field = label if label_counts[label] == 1 else f"{label}{label_counts[label]}"
        if is_restricted and all(map(str.isdecimal, texts)):
            field += f"={min(map(int, texts))}..{max(map(int, texts))}"
        elif is_restricted:
            field += f"={_format_values(texts)}"
        parts.append(f"{{{field}}}")
    return parts


def _format_values(texts: Sequence[str]) -> str:
    return ",".join(
        quote(text, safe="").replace(".", "%2E") for text in sorted(set(texts), key=get_natural_key)
    )
