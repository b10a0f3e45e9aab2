"""Atomic, owner-only files and versioned JSON records."""

import json
import os
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from napari_biotensor.system.retry import replace_with_retries

T = TypeVar("T")


def write_private_file(path: Path, text: str, *, replace: bool = True) -> None:
    """Atomically write a file that only this user can read.

    If `replace` is false, an existing file is left unchanged.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if not replace:
            # If two servers start concurrently, only one can create the hard link.
            # Some file systems do not support hard links.
            with suppress(OSError):
                os.link(temporary_path, path)
        if replace or not path.exists():
            replace_with_retries(Path(temporary_path), path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def restrict_to_owner(path: Path) -> None:
    """Remove the permissions of other users, if the file system has any and allows that."""
    with suppress(OSError):
        path.chmod(path.stat().st_mode & stat.S_IRWXU)


def write_json_record(path: Path, version: int, fields: Mapping[str, object]) -> None:
    """Atomically write `fields` as a JSON object, with `version` under the key "format"."""
    write_private_file(path, json.dumps({"format": version, **fields}))


def read_json_record(path: Path, version: int, parse: Callable[[dict[str, Any]], T]) -> T:
    """Read a file written by `write_json_record`, and return `parse(fields)`.

    Raise OSError if the file is unreadable, and ValueError if it is malformed or its format
    is not `version`.
    """
    fields = json.loads(path.read_bytes())
    try:
        if fields["format"] == version:
            return parse(fields)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{path.name} is malformed") from error
    raise ValueError(f"{path.name} has format {fields['format']!r}; expected {version}")
