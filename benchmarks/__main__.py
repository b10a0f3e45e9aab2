"""Run `python -m benchmarks [GROUP...]` to print tables; by default, of all groups except soak."""

import os
import subprocess
import sys
import tempfile

DEFAULT_GROUPS = (
    "viewing",
    "latency",
    "network",
    "screen",
    "moving",
    "viewer",
    "bounds",
    "storage",
    "dock",
    "formats",
    "files",
    "experiments",
    "corrections",
    "working",
    "commands",
)

for group in sys.argv[1:] or DEFAULT_GROUPS:
    print(f"\n## {group}\n", flush=True)
    # One process per group, so that no group inherits another's memory or caches.
    with tempfile.TemporaryDirectory() as home:
        variables = {"NAPARI_BIOTENSOR_HOME": home, "NAPARI_CONFIG": f"{home}/settings.yaml"}
        # A normal exit can deadlock in Qt, after a group has stopped its own X server.
        script = f"import os; from benchmarks.{group} import main; main(); os._exit(0)"
        subprocess.run([sys.executable, "-uc", script], env=os.environ | variables, check=True)
