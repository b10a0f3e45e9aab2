"""Viewing, listing and discarding with a home directory that is full or read-only."""

import os
import shutil
import subprocess
import sys

import pytest

# Runs in a mount namespace of its own. Its arguments are a directory and the disk's condition.
SCRIPT = """
import contextlib, os, subprocess, sys, time
from pathlib import Path
import numpy as np
import napari_biotensor as bt
from tests.support.servers import ServerProcess

directory, condition = Path(sys.argv[1]), sys.argv[2]
home = directory / "home"
home.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", home], check=True)
os.environ["NAPARI_BIOTENSOR_HOME"] = str(home)
pixels = np.random.default_rng(0).integers(0, 255, (1024, 1024), "u1")
np.save(directory / "a.npy", pixels)
point = bt.Roi({"point": {"x": 1, "y": 1}})
has_work = "new" not in condition
if has_work:
    with bt.serve(directory / "a.npy") as server:
        client = bt.connect(server.url)
        image_id = client.tensors()[0].array_id
        label_id = client.upload(pixels, "large", labels_of=image_id).array_id
        client.put_rois(image_id, [point])
        client.upload(pixels[:8], "temporary", ttl_seconds=2)
        expiry_time = time.time() + 2
        if "killed" in condition:
            os.kill(server.pid, 9)
if "full" in condition:
    with contextlib.suppress(OSError), open(home / "filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
else:
    subprocess.run(["mount", "-o", "remount,ro,bind", home], check=True)

with ServerProcess(directory / "a.npy") as server:
    client = bt.connect(server.url)
    assert np.array_equal(client.open(client.tensors()[0].array_id), pixels)
if has_work:
    time.sleep(max(0, expiry_time - time.time()))
with bt.serve(directory / "a.npy") as server:
    client = bt.connect(server.url)
    tensors = client.tensors()
    assert len(tensors) == 1 + has_work, tensors
    for tensor in tensors:
        assert np.array_equal(client.open(tensor.array_id), pixels)
    assert len(client.rois(tensors[0].array_id)) == has_work
    try:
        client.upload(pixels, "refused")
    except bt.UploadError as error:
        assert error.reason == "storage", error
    else:
        raise AssertionError("the upload was accepted")
    if has_work and "full" in condition:
        client.discard(label_id)
        assert len(client.tensors()) == 1
        client.put_rois(image_id, [point])
        assert len(client.rois(image_id)) == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="mounts a small file system")
@pytest.mark.parametrize(
    "condition",
    ["full", "full killed", "full new", "read-only", "read-only killed", "read-only new"],
)
def test_server_starts_and_serves_stored_work(tmp_path, condition):
    command = ["unshare", "--user", "--map-root-user", "--mount"]
    probe = [*command, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode:
        pytest.skip("this system does not allow mount namespaces")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run(
        [*command, sys.executable, "-c", SCRIPT, tmp_path, condition], check=True, env=environment
    )
