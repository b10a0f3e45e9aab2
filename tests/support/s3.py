"""A real S3-compatible server on loopback: SeaweedFS."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import tensorstore as ts

from tests.support.servers import wait_until

BUCKET = "images"
# The keys that can be read without credentials.
PUBLIC_PREFIX = "public"
REGION = "us-east-1"
_PORT_OPTIONS = [
    f"-{service}.port{suffix}"
    for service in ("master", "volume", "filer", "s3")
    for suffix in ("", ".grpc")
]


def write_credentials_file(path):
    """Write an AWS credentials file. The profile "revoked" has a key that the server lacks."""
    path.write_text(
        "".join(
            f"[{name}]\naws_access_key_id = {name}\naws_secret_access_key = {name}-secret\n"
            for name in ("admin", "reader", "revoked")
        )
    )
    return path


@contextmanager
def run_s3_server(executable, directory, content_directory):
    """Serve the files of `content_directory` as `BUCKET`, and yield the endpoint's URL."""
    identities = [
        {
            "name": name,
            "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}],
            "actions": actions,
        }
        for name, actions in (("admin", ["Admin", "Read", "Write"]), ("reader", ["Read"]))
    ]
    identities.append({"name": "anonymous", "actions": [f"Read:{BUCKET}/{PUBLIC_PREFIX}/*"]})
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORT_OPTIONS
        ]
        ports = dict(
            zip(_PORT_OPTIONS, (listener.getsockname()[1] for listener in listeners), strict=True)
        )
    command = [
        *(executable, "server", "-s3", f"-dir={directory}", f"-s3.config={directory / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=8", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"{option}={port}" for option, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            _upload_files(
                endpoint, write_credentials_file(directory / "credentials"), content_directory
            )
            yield endpoint
        finally:
            process.kill()


def _upload_files(endpoint, credentials_file, directory):
    credentials = {"type": "profile", "profile": "admin", "credentials_file": str(credentials_file)}
    spec = {"driver": "s3", "bucket": BUCKET, "endpoint": endpoint, "aws_region": REGION}
    context = ts.Context({"s3_request_retries": {"max_retries": 1, "initial_delay": "100ms"}})
    store = ts.KvStore.open(spec | {"aws_credentials": credentials}, context=context).result()
    # The first write creates the bucket, once the server is ready.
    wait_until(lambda: store.write("ready", b"1").exception() is None, timeout=60)
    for path in directory.rglob("*"):
        if path.is_file():
            store.write(path.relative_to(directory).as_posix(), path.read_bytes()).result()
