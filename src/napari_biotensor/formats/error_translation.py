"""Translate exceptions from file format libraries into `BiotensorError` subclasses."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from napari_biotensor.errors import BiotensorError, ReadError

# tensorstore exposes the OS error number only in its message, in a form that depends on its
# version: "[os_error_code='28']" or "[OS error 28: ENOSPC ...]".
_OS_ERROR_PATTERN = re.compile(r"\[(?:os_error_code='|OS error )(\d{1,9})[':]")
_URL_PATTERN = re.compile(r'(?P<scheme>://)(?:[^/"]*@)?(?P<location>[^\s?"]*)(?:\?[^\s"]*)?')


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Raise `ReadError`, naming the file at `path`, for any exception from a library."""
    try:
        yield
    except BiotensorError:
        raise
    except Exception as error:  # A corrupt file can make a library raise any exception type.
        name = get_display_name(path)
        raise ReadError(f"{name} cannot be read: {extract_error_message(error)}.") from error


@contextmanager
def translate_write_errors(make_error: Callable[[str], BiotensorError]) -> Iterator[None]:
    """Raise `make_error(message)` for a failed write, where `message` describes the cause."""
    try:
        yield
    except BiotensorError:
        raise
    except (OSError, ValueError) as error:  # tensorstore reports every failure as a ValueError.
        raise make_error(extract_error_message(error)) from error


def extract_error_message(error: Exception) -> str:
    """Return the cause of `error` as one line, without a trailing period."""
    message = getattr(error, "strerror", None) or str(error)
    if match := _OS_ERROR_PATTERN.search(message):
        # This omits the context that tensorstore adds, which includes the paths of its lock files.
        message = _get_os_error_message(int(match[1]))
    # tensorstore appends debugging details in brackets.
    message = re.split(r" \[(?:source locations|tensorstore_spec|http_response_body)", message)[0]
    message = remove_credentials(message)
    return " ".join((message or type(error).__name__).split())[:300].rstrip(".")


def get_display_name(path: str) -> str:
    """Return the last component of a path or URL, for an error message."""
    return os.path.basename(remove_credentials(path))


def remove_credentials(text: str) -> str:
    """Return `text` without the user information and the query of each URL in it."""
    return _URL_PATTERN.sub(r"\g<scheme>\g<location>", text)


def _get_os_error_message(error_number: int) -> str:
    if sys.platform == "win32":
        # On Windows, tensorstore reports a Win32 error code, which is not an errno value.
        return ctypes.FormatError(error_number)
    return os.strerror(error_number)
