"""Write in a temporary directory, which is removed however this process ends."""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_biotensor.system.retry import replace_with_retries

# Standard input ends when the parent exits, even if it is killed.
_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`. It is hidden, so that no server lists its content."""
    directory = parent.absolute() / f".{secrets.token_hex(8)}"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A signal to this process's group must not reach it.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as cleanup_process:
        try:
            # Not `tempfile`: on Windows, files keep its owner-only permissions when they are moved.
            directory.mkdir()
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            cleanup_process.kill()


@contextmanager
def stage_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move it to `path` unless the block raises.

    A file that is replaced keeps its permissions, and a symbolic link to it remains one.
    """
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    with create_staging_directory(target.parent) as directory:
        temporary_path = directory / path.name
        yield temporary_path
        if target.is_file():
            # Otherwise a power failure could leave neither the old content nor the new.
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # Some file systems have no permissions.
                shutil.copymode(target, temporary_path)
        replace_with_retries(temporary_path, target)
