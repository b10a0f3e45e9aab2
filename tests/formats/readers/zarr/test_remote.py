"""Remote stores whose host denies requests, is down, or is a real S3 server."""

import os
import shutil
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from napari.components import ViewerModel

import napari_biotensor as bt
from tests.support import images, s3, servers

# The chunk of the second plane consists of the fill value, and so has no file.
PIXELS = images.make_noise((3, 64, 64)) * np.array([1, 0, 1], "u2")[:, None, None]
LAYOUTS = {"chunks": {}, "shards": {"shards": (1, 64, 64)}}


def write_store(path, layout):
    zarr.create_array(path, data=PIXELS, chunks=(1, 32, 64), **LAYOUTS[layout])


@contextmanager
def serve_with_policy(directory):
    """Yield a URL and a policy: the status of a missing file, and a function to refuse paths."""
    policy = SimpleNamespace(missing_status=404, get_refusal=lambda path: None)

    class PolicyHandler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send_head(self):
            if status := policy.get_refusal(self.path):
                return self.send_error(status)
            if not os.path.isfile(self.translate_path(self.path)):
                return self.send_error(policy.missing_status)
            return super().send_head()

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(PolicyHandler, directory=directory)
    ) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", policy
        finally:
            server.shutdown()


@pytest.fixture(params=["direct", "tensorstore"])
def host(request, tmp_path):
    """A store in a codec that the server decodes itself, or in one that only tensorstore does."""
    options = {"compressors": zarr.codecs.Crc32cCodec()} if request.param == "tensorstore" else {}
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(1, 32, 64), **options)
    with serve_with_policy(tmp_path) as (url, policy):
        yield f"{url}/a.zarr?signature=secret", policy


def test_403_for_a_missing_key_reads_as_the_fill_value(start_server, host):
    url, policy = host
    policy.missing_status = 403
    np.testing.assert_array_equal(bt.open(start_server(url).get_link()), PIXELS)


@pytest.mark.parametrize("missing_status", [403, 404])
def test_expired_credentials_are_an_error_and_never_blank_pixels(
    start_server, host, missing_status, caplog
):
    url, policy = host
    policy.missing_status = missing_status
    array = bt.open(start_server(url).get_link())
    policy.get_refusal = lambda path: 403
    with pytest.raises(bt.ReadError, match="expired") as error:
        np.asarray(array[2])
    policy.get_refusal = lambda path: None
    np.testing.assert_array_equal(array, PIXELS)
    assert "secret" not in f"{error.value} {caplog.text}"


def test_one_denied_chunk_is_an_error_on_a_host_that_answers_404(start_server, host):
    url, policy = host
    policy.get_refusal = lambda path: "/c/2/" in path and 403
    with pytest.raises(bt.ReadError, match="403"):
        np.asarray(bt.open(start_server(url).get_link()))


@pytest.mark.parametrize("status", [403, 503])
def test_store_that_was_unavailable_at_start_is_retried(start_server, host, status):
    url, policy = host
    policy.get_refusal = lambda path: status
    client = start_server(url).client
    (source,) = client.sources()
    assert str(status) in source.error and "secret" not in repr(source)
    policy.get_refusal = lambda path: None
    (tensor,) = servers.wait_until(client.tensors)
    assert tensor.array_id == source.source_id


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    if not (executable := shutil.which("weed")):
        pytest.skip("SeaweedFS is not installed")
    content_directory = tmp_path_factory.mktemp("bucket")
    for layout in LAYOUTS:
        write_store(content_directory / f"{layout}.zarr", layout)
    write_store(content_directory / s3.PUBLIC_PREFIX / "a.zarr", "chunks")
    with s3.run_s3_server(executable, tmp_path_factory.mktemp("s3"), content_directory) as endpoint:
        yield endpoint


@pytest.mark.parametrize("profile", ["reader", "revoked", ""])
def test_s3_bucket_needs_a_valid_profile(s3_endpoint, tmp_path, profile):
    environment = os.environ | {
        "AWS_SHARED_CREDENTIALS_FILE": str(s3.write_credentials_file(tmp_path / "credentials")),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with servers.ServerProcess(
        *(f"s3://{s3.BUCKET}/{layout}.zarr" for layout in LAYOUTS),
        *("--s3-endpoint", s3_endpoint, "--s3-region", s3.REGION, "--s3-profile", profile),
        *("--state-dir", tmp_path / "state"),
        env=environment,
    ) as server:
        client = bt.connect(server.url)
        sources = client.sources()
        assert len(sources) == len(LAYOUTS)
        for source in sources:
            if profile == "reader":
                np.testing.assert_array_equal(client.open(source.source_id), PIXELS)
            else:
                assert "denies access" in source.error
        assert "-secret" not in f"{sources} {server.kill()}"


def test_reader_opens_a_public_s3_store(s3_endpoint, plugin, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_REGION", s3.REGION)
    url = f"s3://{s3.BUCKET}/{s3.PUBLIC_PREFIX}/a.zarr"
    (layer,) = ViewerModel().open(url, plugin="napari-biotensor")
    np.testing.assert_array_equal(layer.data, PIXELS)
