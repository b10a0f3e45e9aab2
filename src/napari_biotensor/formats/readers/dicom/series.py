"""Find the files in a directory that form one DICOM stack or one slide."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache

from napari_biotensor.formats import registry
from napari_biotensor.formats.io.handle_pool import get_file_signature
from napari_biotensor.formats.model import PathCheck
from napari_biotensor.formats.readers.dicom.file import DicomFile, DicomFrame, read_dicom_file

# Scanners round the direction cosines and the pixel spacing of each slice separately.
_GEOMETRY_TOLERANCE = 1e-3


def has_same_geometry(frame: DicomFrame, other: DicomFrame) -> bool:
    """Return whether two frames are parallel and have one pixel spacing, apart from rounding."""
    return has_same_orientation(frame, other) and has_same_spacing(frame, other)


def has_same_spacing(frame: DicomFrame, other: DicomFrame) -> bool:
    return _is_close(frame.spacing, other.spacing, 0)


def has_same_orientation(frame: DicomFrame, other: DicomFrame) -> bool:
    return _is_close(frame.orientation, other.orientation, _GEOMETRY_TOLERANCE)


def _is_close(values: Sequence[float], others: Sequence[float], abs_tol: float) -> bool:
    return len(values) == len(others) and all(
        math.isclose(a, b, rel_tol=_GEOMETRY_TOLERANCE / 10, abs_tol=abs_tol)
        for a, b in zip(values, others, strict=True)
    )


def find_stack_files(file: DicomFile, check_paths: PathCheck) -> list[DicomFile]:
    """Return `file` and the files in its directory that belong to its stack, sorted by name."""
    key = _get_stack_key(file)
    if key is None:
        return [file]
    directory = os.path.dirname(file.path)
    name = os.path.basename(file.path)

    def list_stack_names() -> Sequence[str]:
        signature = get_file_signature(directory or ".")
        return _group_directory_files(directory, signature, check_paths).get(name, ())

    if not list_stack_names():
        # The file was still being written when the directory was scanned.
        _group_directory_files.cache_clear()
    names = sorted({name, *list_stack_names()})
    candidates = _iter_readable_files(directory, names, check_paths)
    return [other for other in candidates if _get_stack_key(other) == key] or [file]


def _get_stack_key(file: DicomFile) -> Hashable:
    """Return a key that is equal for all files of a stack, or None for a standalone file."""
    if len(file.frames) > 1 or not file.series_uid:
        return None
    if file.slide:
        return (file.series_uid,)
    return file.series_uid, file.shape, file.dtype


@lru_cache(maxsize=8)
def _group_directory_files(
    directory: str, directory_signature: Hashable, check_paths: PathCheck
) -> dict[str, list[str]]:
    """Return, for each DICOM file name in `directory`, the names of the files of its stack.

    The result is cached per `directory_signature`, so that a directory with many series is
    scanned only once.
    """
    names = sorted(
        name
        for name in os.listdir(directory or ".")
        if not name.startswith(".")
        and (
            registry.has_no_format_suffix(name)
            or registry.detect_format_by_name(name) == registry.DICOM
        )
    )
    # By stack key: the first frame and the names of each stack.
    stacks: dict[Hashable, list[tuple[DicomFrame, list[str]]]] = defaultdict(list)
    names_by_name = {}
    for file in _iter_readable_files(directory, names, check_paths):
        if (key := _get_stack_key(file)) is None:
            continue
        frame, name = file.frames[0], os.path.basename(file.path)
        matches = (m for first, m in stacks[key] if file.slide or has_same_geometry(first, frame))
        if (stack_names := next(matches, None)) is None:
            stacks[key].append((frame, stack_names := []))
        stack_names.append(name)
        names_by_name[name] = stack_names
    return names_by_name


def _iter_readable_files(
    directory: str, names: Sequence[str], check_paths: PathCheck
) -> Iterator[DicomFile]:
    for name in names:
        path = os.path.join(directory, name)
        try:
            check_paths([path])
            if os.path.isfile(path) and registry.detect_file_format(path):
                yield get_cached_file(path)
        except Exception:  # noqa: BLE001  The scanner lists this file separately, with its error.
            continue


def get_cached_file(path: str) -> DicomFile:
    return _read_file_version(path, get_file_signature(path))


_read_file_version = lru_cache(maxsize=8192)(read_dicom_file)
