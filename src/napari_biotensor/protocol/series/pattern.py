"""The syntax of a series' file name.

`{t}` is an axis, `{t=3..9}` has only those numbers, `{c=DAPI,GFP}` has only those values in that
order, and `*` is any text. A listed value is percent-encoded, and a literal brace is doubled.
"""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from string import Formatter
from urllib.parse import unquote

from napari_biotensor.core import axes
from napari_biotensor.errors import InvalidRequestError

MAX_AXIS_COUNT = 8
_MAX_PATTERN_LENGTH = 2**18
_AXIS_PATTERN = re.compile(r"\{(\w+)[^{}]*\}")
_RANGE_PATTERN = re.compile(r"([0-9]{1,18})\.\.([0-9]{1,18})")


@dataclass(frozen=True)
class PatternAxis:
    """One placeholder. Without `numbers` or `values`, it matches any number or word."""

    label: str
    numbers: range | None = None
    values: tuple[str, ...] = ()

    @property
    def regex(self) -> str:
        if self.values:
            return "|".join(map(re.escape, self.values))
        is_numeric = self.numbers or axes.get_role(self.label) in ("t", "z")
        return "[0-9]+" if is_numeric else r"[^\W_]+"


@dataclass(frozen=True)
class SeriesPattern:
    """A parsed file name, with one more of `literals` than of `axes`."""

    literals: tuple[str, ...]
    axes: tuple[PatternAxis, ...]

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """Has a group for each axis."""
        literals = [".*".join(map(re.escape, re.split(r"\*+", text))) for text in self.literals]
        groups = [*(f"({axis.regex})" for axis in self.axes), ""]
        return re.compile("".join(map(str.__add__, literals, groups)), re.IGNORECASE)

    def format_name(self, values: list[str]) -> str:
        """Return the file name that has one of `values` for each axis."""
        return "".join(map(str.__add__, self.literals, [*values, ""]))


def is_series_path(path: str) -> bool:
    """Return whether `path` is a pattern: its name has a placeholder, and no file has that name."""
    has_axis = "{" in path and "://" not in path and _AXIS_PATTERN.search(os.path.basename(path))
    return bool(has_axis) and not os.path.lexists(path)


def location_exists(path: str) -> bool:
    """Return whether there is a file at `path` or, for a series, a directory around it."""
    return os.path.lexists(os.path.dirname(path) if is_series_path(path) else path)


def shorten_pattern(name: str) -> str:
    """Return the file name `name` without the values of its axes, for display."""
    return _AXIS_PATTERN.sub(r"{\1}", name)


def escape_literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def parse_pattern(name: str) -> SeriesPattern:
    """Parse the file name `name`, or raise `InvalidRequestError`."""
    if len(name) > _MAX_PATTERN_LENGTH:
        raise _make_error(name[:50], f"it has over {_MAX_PATTERN_LENGTH:,} characters")
    try:
        parts = list(Formatter().parse(name))
    except ValueError as error:
        raise _make_error(name, "its braces do not match") from error
    literals = [""]
    pattern_axes: list[PatternAxis] = []
    for literal, field, _, _ in parts:
        literals[-1] += literal
        if field is not None:
            if pattern_axes and not literals[-1].strip("*"):
                raise _make_error(name, "two axes have no text between them")
            pattern_axes.append(_parse_axis(name, field))
            literals.append("")
    labels = [axes.normalize_label(axis.label) for axis in pattern_axes]
    if not 0 < len(labels) <= MAX_AXIS_COUNT or name.count("*") > MAX_AXIS_COUNT:
        raise _make_error(name, f"it must have 1 to {MAX_AXIS_COUNT} axes, such as {{t}} or {{z}}")
    if len(set(labels)) < len(labels):
        raise _make_error(name, "it has an axis twice; write * for the second")
    if set(labels) & {"y", "x", "s"}:
        raise _make_error(name, "y, x, row, column and s are axes of the pixels; use {position}")
    return SeriesPattern(tuple(literals), tuple(pattern_axes))


def _parse_axis(name: str, field: str) -> PatternAxis:
    label, _, selection = field.partition("=")
    if not (label := label.strip()).isidentifier():
        raise _make_error(name, f"{label!r} is not the name of an axis, such as t, z or c")
    if match := _RANGE_PATTERN.fullmatch(selection):
        if not (numbers := range(int(match[1]), int(match[2]) + 1)):
            raise _make_error(name, f"the range {selection} is empty")
        return PatternAxis(label, numbers)
    values = dict.fromkeys(unquote(value.strip()) for value in selection.split(","))
    return PatternAxis(label, values=tuple(values) if selection else ())


def _make_error(name: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{shorten_pattern(name)} is not a valid pattern of a series: {cause}.", "bad_pattern"
    )
