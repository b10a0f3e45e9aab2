"""Token selection, proxy variables and fork detection when a channel is opened."""

import subprocess
import sys

import pytest

import napari_biotensor as bt
from napari_biotensor.client.transport import channel
from tests.support.images import make_noise
from tests.support.servers import TOKEN
from tests.support.upstream import UpstreamServer

FORK_SCRIPT = """
import os, sys, numpy, napari_biotensor as bt
array = bt.open(sys.argv[1])
if os.fork() == 0:
    try:
        numpy.asarray(array)
    except bt.BiotensorError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_local_server_token_is_not_sent_to_other_servers(start_server, plane):
    bt.connect(start_server(plane[0]).url).tensors()
    with UpstreamServer() as other_server:
        bt.connect(other_server.url)
        assert not other_server.authorizations


def test_token_is_sent_unencrypted_only_with_allow_plaintext(monkeypatch):
    # Treat the loopback server as a remote one.
    monkeypatch.setattr(channel, "is_loopback", lambda host: False)
    with UpstreamServer(token=TOKEN) as server:
        with pytest.raises(bt.AuthenticationError, match="allow_plaintext"):
            bt.connect(server.url, TOKEN)
        assert not server.authorizations
        bt.connect(server.url, TOKEN, allow_plaintext=True)


def test_proxy_variables_are_ignored_for_loopback(start_server, plane, monkeypatch):
    with UpstreamServer() as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, proxy.url.replace("grpc", "http"))
        monkeypatch.delenv("no_proxy", raising=False)
        url = start_server(plane[0]).url
        script = f"import napari_biotensor as bt; bt.connect({url!r}, {TOKEN!r})"
        subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="requires os.fork")
def test_read_in_a_forked_process_raises_instead_of_hanging(upstream):
    link = upstream.add_tensor("a", make_noise((4, 20, 20)), "zyx", chunk=(1, 20, 20))
    output = subprocess.check_output(
        [sys.executable, "-c", FORK_SCRIPT, link], text=True, timeout=60
    )
    assert "fork" in output and "spawn" in output
