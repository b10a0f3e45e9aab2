"""The token is not disclosed by reprs, errors, timing, process listings or file permissions."""

import hmac
import pickle
import sys

import psutil
import pytest

import napari_biotensor as bt
from napari_biotensor.system.directories import get_data_directory
from tests.support.images import make_noise
from tests.support.upstream import UpstreamServer

SECRET = "s3cret-of-the-lab"


def test_token_is_absent_from_reprs_task_names_and_errors():
    with UpstreamServer(token=SECRET) as server:
        link = server.add_tensor("a", make_noise((9, 9)), "yx")
        client = bt.connect(server.url, SECRET)
        array = bt.open(link, token=SECRET)
        objects = [
            client,
            client.connection,
            client.describe("a"),
            array,
            dict(array.dask),
            vars(client.connection._channel_manager),
        ]
        for invalid_link in (f"{link}?token={SECRET}", f"grpc://me:{SECRET}@host/a"):
            with pytest.raises(bt.LinkError) as exc_info:
                bt.open(invalid_link)
            objects.append(exc_info.value)
        assert SECRET not in repr(objects)
        assert pickle.loads(pickle.dumps(array)).sum().compute() == make_noise((9, 9)).sum()


def test_server_compares_tokens_in_constant_time(start_server, monkeypatch):
    server = start_server()
    monkeypatch.setattr(hmac, "compare_digest", lambda provided, expected: False)
    with pytest.raises(bt.AuthenticationError):
        server.client.tensors()


def test_bundled_server_token_is_in_private_files_and_not_on_the_command_line():
    with bt.serve() as server:
        process = psutil.Process(server.pid)
        assert server.token not in repr([process.cmdline(), process.environ(), server])
        token_paths = [
            path
            for path in get_data_directory().glob("running/*")
            if server.token in path.read_text()
        ]
        assert token_paths
        if sys.platform != "win32":
            assert not any(path.stat().st_mode & 0o077 for path in token_paths)
