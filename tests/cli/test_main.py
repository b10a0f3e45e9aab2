"""Error reporting and import cost of the command-line entry point."""

import subprocess
import sys

import pytest

from tests.support import servers


@pytest.mark.parametrize(
    "arguments", [["ls", "http://x"], ["serve", "missing directory"], ["put", "missing.tif", "x:0"]]
)
def test_error_prints_one_line_to_stderr_and_exits_with_status_1(arguments):
    result = subprocess.run(
        servers.build_command(*arguments), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1 and not result.stdout and len(result.stderr.splitlines()) == 1


def test_importing_cli_does_not_import_numpy_pyarrow_or_napari():
    slow_modules = {"numpy", "pyarrow", "napari"}
    script = f"import sys, napari_biotensor.cli; print(*{slow_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
