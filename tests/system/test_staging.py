"""A staging directory does not outlive its process."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.servers import wait_until

SCRIPT = """
import pathlib, sys
from napari_biotensor.system.staging import create_staging_directory
with create_staging_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "part").write_bytes(b"x")
    print(flush=True)
    input()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_directory_is_removed_when_the_process_group_is_terminated(tmp_path, signal_name):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, tmp_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        assert list(tmp_path.glob("*/part"))
        os.killpg(process.pid, getattr(signal, signal_name))
    wait_until(lambda: not list(tmp_path.iterdir()))
