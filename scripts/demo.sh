#!/bin/sh
# Usage: demo.sh EXECUTABLE
# Open the samples in napari. Without a display, run under Xvfb and save a screenshot to demo.png.
set -eu
if [ "$(uname)" != Linux ] || [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ]; then
    exec "$1" view
fi
exec xvfb-run -a -s "-screen 0 1600x1000x24" "$1" view --screenshot demo.png
