"""Two servers behind nginx, with the configuration that the manual gives."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import certificates, images, servers

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "facility.md"
TEMPORARY_PATH_NAMES = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def run_nginx(directory, replicas):
    """Yield the address of the proxy, and the file of the authority of its certificate."""
    ca_path, certificate_path, key_path = certificates.issue_certificate(directory)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    replacements = {
        "listen 8815": f"listen 127.0.0.1:{port}",
        ":8821": f":{replicas[0].port}",
        ":8822": f":{replicas[1].port}",
        "/etc/biotensor/certificate.pem": str(certificate_path),
        "/etc/biotensor/key.pem": str(key_path),
    }
    section = re.search(r"```nginx\n(.*?)```", MANUAL_PAGE.read_text("utf-8"), re.DOTALL)[1]
    section = re.sub("|".join(replacements), lambda match: replacements[match[0]], section)
    section += "".join(f"{name}_temp_path {name};" for name in TEMPORARY_PATH_NAMES)
    configuration = (
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {section} }}"
    )
    (directory / "nginx.conf").write_text(configuration)
    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "log"]) as process:
        try:
            servers.wait_until((directory / "pid").exists)
            yield f"grpc+tls://localhost:{port}", ca_path
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_client_reads_and_uploads_while_each_replica_is_killed(tmp_path):
    pixels = images.make_noise((8, 1200, 1200))
    images.write_ome_zarr(tmp_path / "data/a.zarr", pixels, "zyx", chunks=(1, 400, 400))
    arguments = tmp_path / "data", "--writable", "--state-dir", tmp_path / "state"
    with (
        servers.ServerProcess(*arguments) as first,
        servers.ServerProcess(*arguments) as second,
        run_nginx(tmp_path / "nginx", [first, second]) as (url, ca_path),
    ):
        client = bt.connect(url, (tmp_path / "state/token").read_text().strip(), tls_ca=ca_path)
        image_id = client.tensors()[0].array_id
        # Each replica is killed after the first part of a transfer.
        info = client.upload(pixels, "a", labels_of=image_id, progress=lambda *_: first.kill())
        first.start()
        np.testing.assert_array_equal(client.open(info.array_id), pixels)
        planes = iter(client.open(image_id))
        np.testing.assert_array_equal(next(planes), pixels[0])
        second.kill()
        np.testing.assert_array_equal(list(planes), pixels[1:])
