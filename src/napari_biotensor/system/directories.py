"""The user's data and cache directories."""

import hashlib
import os
import stat
import sys
import tempfile
from pathlib import Path

import platformdirs

_APP_NAME = "napari-biotensor"


def get_data_directory() -> Path:
    """Return the directory for persistent data."""
    home = os.environ.get("NAPARI_BIOTENSOR_HOME")
    return Path(home, "data") if home else platformdirs.user_data_path(_APP_NAME, appauthor=False)


def get_cache_directory() -> Path:
    """Return the directory for files that can be regenerated."""
    home = os.environ.get("NAPARI_BIOTENSOR_HOME")
    return Path(home, "cache") if home else platformdirs.user_cache_path(_APP_NAME, appauthor=False)


def get_fallback_directory(*, create: bool = False) -> Path:
    """Return a private temporary directory, for a token that the data directory cannot hold."""
    digest = hashlib.sha256(os.fsencode(get_data_directory())).hexdigest()
    directory = Path(tempfile.gettempdir(), f"{_APP_NAME}-{digest[:16]}")
    if create:
        directory.mkdir(mode=0o700, exist_ok=True)
    # Other users can create entries in the parent, except on Windows.
    if sys.platform != "win32":
        status = directory.lstat()
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(f"{directory} is not private to this user.")
    return directory
