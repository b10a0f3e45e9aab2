"""Validation of upload names, which must be valid file names on every operating system."""

import re
import unicodedata

from napari_biotensor.errors import InvalidRequestError

_MAX_NAME_BYTES = 255
_MAX_LABEL_SET_NAME_BYTES = 250
_FORBIDDEN_CHARACTER_PATTERN = re.compile(r'[/\\:<>"|?*\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def validate_upload_name(name: str, *, is_label_set: bool) -> None:
    """Raise `InvalidRequestError` unless `name` is a portable file name without a leading "@"."""
    max_bytes = _MAX_LABEL_SET_NAME_BYTES if is_label_set else _MAX_NAME_BYTES
    if not name:
        violation = "is empty"
    elif match := _FORBIDDEN_CHARACTER_PATTERN.search(name):
        violation = f"contains {match[0]!r}"
    elif name[0] in "@.":
        violation = f"starts with {name[0]!r}"
    elif name[-1] in " .":
        violation = f"ends with {name[-1]!r}"
    elif is_device_name(name):
        violation = "is a reserved device name on Windows"
    elif len(name.encode()) > max_bytes:
        violation = f"is longer than {max_bytes} bytes"
    else:
        return
    raise InvalidRequestError(f"The name {name[:60]!r} {violation}: choose another.", "bad_name")


def is_device_name(name: str) -> bool:
    """Return whether Windows reserves the file name `name`."""
    return bool(_WINDOWS_DEVICE_PATTERN.fullmatch(name))


def fold_array_id(array_id: str) -> str:
    """Fold the case and Unicode form of `array_id`, which some file systems do not distinguish."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", array_id).casefold())
