"""The `view` command."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_biotensor.errors import BiotensorError


def open_viewer(
    location: Annotated[
        str,
        Argument(
            metavar="[PATH or LINK]", help="A file, a directory or a link; by default the samples."
        ),
    ] = "",
    screenshot: Annotated[
        Path | None, Option("--screenshot", help="Save a PNG screenshot to this path, and exit.")
    ] = None,
) -> None:
    """Open napari with the browser docked."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
    if sys.platform == "linux" and not has_display:
        raise BiotensorError(
            "No display is available: DISPLAY, WAYLAND_DISPLAY and QT_QPA_PLATFORM are unset. "
            "Run this command on a desktop, or under xvfb-run."
        )
    from napari_biotensor.plugin.application import run_application

    if location and os.path.exists(location):
        location = os.path.abspath(location)
    run_application(location, screenshot)
