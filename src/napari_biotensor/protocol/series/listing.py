"""The position of each file of a series along its axes, from the file names alone."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.core import axes
from napari_biotensor.core.grid import Index
from napari_biotensor.core.natural_order import get_natural_key
from napari_biotensor.errors import InvalidRequestError, NotFoundError
from napari_biotensor.protocol.series.pattern import PatternAxis, SeriesPattern

MAX_FILE_COUNT = 10**7
# Names become arrays in batches, since a string object is several times as large.
_BATCH_SIZE = 4096
# Numbers that would leave more gaps than this for each file are labels, such as times of day.
_MAX_GAP_RATIO = 10
_POSITION_BY_ROLE = {"t": 0, "c": 2, "z": 3}


@dataclass(frozen=True)
class SeriesListing:
    """The files of a series. Its axes are in the order t, others, c, z."""

    pattern: SeriesPattern
    # For each axis: its index in `pattern.axes`, and the text of each of its indices.
    pattern_indices: tuple[int, ...]
    values: tuple[tuple[str, ...], ...]
    # Encoded by `os.fsencode`, in the order of their positions.
    names: NDArray[np.bytes_]
    # For each position: the index of its file in `names`, or -1 if that is missing.
    file_indices: NDArray[np.int32]

    @property
    def dim_labels(self) -> tuple[str, ...]:
        return tuple(self.pattern.axes[index].label for index in self.pattern_indices)

    def list_names(self) -> list[str]:
        return list(map(os.fsdecode, self.names))

    def get_name(self, index: Index) -> str:
        """Return the name of the file at `index`, or the name that a missing one would have."""
        if (file_index := self.file_indices[index]) >= 0:
            return os.fsdecode(self.names[file_index])
        texts = [values[i] for values, i in zip(self.values, index, strict=True)]
        return self.pattern.format_name([texts[i] for i in np.argsort(self.pattern_indices)])

    def iter_missing_names(self) -> Iterator[str]:
        for position in np.flatnonzero(self.file_indices < 0):
            yield self.get_name(
                tuple(map(int, np.unravel_index(position, self.file_indices.shape)))
            )


def list_series(pattern: SeriesPattern, all_names: Iterable[str]) -> SeriesListing:
    """Place those of `all_names` that match. Raise if there is none, or two have one position."""
    # For each axis: the code of each distinct text.
    codes_by_text: list[dict[str, int]] = [{} for _ in pattern.axes]
    name_batches, code_batches = [], []
    matches = _iter_matches(pattern, all_names)
    while batch := list(islice(matches, _BATCH_SIZE)):
        name_batches.append(np.array([os.fsencode(match.string) for match in batch]))
        codes = [
            [codes.setdefault(text, len(codes)) for text in texts]
            for codes, texts in zip(
                codes_by_text, zip(*map(re.Match.groups, batch), strict=True), strict=True
            )
        ]
        code_batches.append(np.array(codes, np.int32))
    if not name_batches:
        name = pattern.format_name([f"{{{axis.label}}}" for axis in pattern.axes])
        raise NotFoundError(f"No file matches {name}.", "unknown_path")
    names, columns = np.concatenate(name_batches), np.hstack(code_batches)
    order = sorted(
        range(len(pattern.axes)),
        key=lambda i: _POSITION_BY_ROLE.get(axes.get_role(pattern.axes[i].label) or "", 1),
    )
    values, indices = zip(
        *(_index_axis(pattern.axes[i], list(codes_by_text[i])) for i in order), strict=True
    )
    shape = tuple(map(len, values))
    if math.prod(shape) > MAX_FILE_COUNT:
        raise InvalidRequestError(
            f"A series can have at most {MAX_FILE_COUNT:,} files, and these names imply "
            f"{' × '.join(map(str, shape))}: write * for a number that is not an axis.",
            "bad_pattern",
        )
    coordinates = [np.take(by_code, columns[i]) for i, by_code in zip(order, indices, strict=True)]
    positions = np.ravel_multi_index(coordinates, shape)
    file_order = np.argsort(positions, kind="stable")
    names, positions = names[file_order], positions[file_order]
    for index in np.flatnonzero(np.diff(positions) == 0)[:1]:
        first, second = sorted(map(os.fsdecode, names[index : index + 2]))
        raise InvalidRequestError(
            f"{first} and {second} have the same position in the series: add an axis for what "
            "tells them apart.",
            "bad_pattern",
        )
    file_indices = np.full(shape, -1, np.int32)
    file_indices.flat[positions] = np.arange(len(names))
    return SeriesListing(pattern, tuple(order), values, names, file_indices)


def _iter_matches(pattern: SeriesPattern, names: Iterable[str]) -> Iterator[re.Match[str]]:
    ranges = [(group, axis.numbers) for group, axis in enumerate(pattern.axes, 1) if axis.numbers]
    for match in filter(None, map(pattern.regex.fullmatch, names)):
        is_hidden = match.string[0] == "."
        if not (is_hidden or (ranges and any(int(match[group]) not in n for group, n in ranges))):
            yield match


def _index_axis(axis: PatternAxis, texts: list[str]) -> tuple[tuple[str, ...], list[int]]:
    """Return the text at each index of `axis`, and the index of each of `texts`.

    Evenly spaced numbers keep an index for each missing one, so that a missing file shifts nothing.
    """
    if axis.values or not all(map(str.isdecimal, texts)):
        values = axis.values or tuple(sorted(texts, key=get_natural_key))
        folded = {value.casefold(): index for index, value in enumerate(values)}
        exact = {value: index for index, value in enumerate(values)}
        return values, [exact.get(text, folded.get(text.casefold(), 0)) for text in texts]
    text_by_number = {int(text): text for text in texts}
    numbers: Sequence[int] = sorted(text_by_number)
    step = min((later - earlier for earlier, later in pairwise(numbers)), default=1)
    regular = range(numbers[0], numbers[-1] + 1, step)
    is_regular = (numbers[-1] - numbers[0]) // step < _MAX_GAP_RATIO * len(numbers)
    # The numbers of channels can be wavelengths.
    if axes.get_role(axis.label) != "c" and is_regular and all(n in regular for n in numbers):
        numbers = regular
    index_by_number = {number: index for index, number in enumerate(numbers)}
    width = min(map(len, texts))
    values = tuple(text_by_number.get(number) or str(number).zfill(width) for number in numbers)
    return values, [index_by_number[int(text)] for text in texts]
