"""The upload lifecycle, including restarts, killed servers and a full disk."""

import math
import random
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from biopb.tensor import ChunkBounds
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from napari_ome_zarr._reader import napari_get_reader

import napari_biotensor as bt
from napari_biotensor.client.uploads import sender
from napari_biotensor.client.uploads.workflow import _fetch_checksums, set_upload_state
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.server.storage import upload_store
from tests.support import images, official, servers

ARRAY_IDS = st.sampled_from(["scratch/@fields/a", "scratch/@fields/b"])


def list_array_ids(client):
    return [tensor.array_id for tensor in client.tensors()]


def call_and_check(function, *, should_succeed):
    """Return the result of `function`, or check that it fails without a traceback."""
    if should_succeed:
        return function()
    with pytest.raises(Exception) as exc_info:
        function()
    assert "Traceback" not in str(exc_info.value)
    return None


@dataclass
class ExpectedUpload:
    """The state machine's model of one upload."""

    descriptor: object
    state: str = "PENDING"
    # By z index: the fill value of each uploaded plane.
    plane_values: dict[int, int] = field(default_factory=dict)


class UploadStateMachine(RuleBasedStateMachine):
    """Uploads with the official client, and compares the server's state with a model."""

    def __init__(self):
        super().__init__()
        self.state_directory = Path(tempfile.mkdtemp())
        self.exit_stack = ExitStack()
        self.expected_uploads = {}
        self.restart_server()

    def teardown(self):
        self.exit_stack.close()
        shutil.rmtree(self.state_directory)

    def get_expected_state(self, array_id):
        expected = self.expected_uploads.get(array_id)
        return expected.state if expected else None

    @rule()
    def restart_server(self):
        self.exit_stack.close()
        running = self.exit_stack.enter_context(
            servers.run_server(state_directory=self.state_directory, writable=True)
        )
        self.client = running.client
        self.official_client = self.exit_stack.enter_context(
            official.create_official_client(running.url, servers.TOKEN)
        )

    @rule(array_id=ARRAY_IDS)
    def create_upload(self, array_id):
        template = np.zeros((3, 600, 600), "u1")
        descriptor = call_and_check(
            lambda: self.official_client.setup_array_upload(
                f"zarr://{array_id}", template, chunk_shape=(1, 600, 600)
            ),
            should_succeed=self.get_expected_state(array_id) in (None, "DISCARDED"),
        )
        if descriptor:
            self.expected_uploads[array_id] = ExpectedUpload(descriptor)

    @rule(array_id=ARRAY_IDS, z=st.integers(0, 2), value=st.integers(0, 9))
    def upload_plane(self, array_id, z, value):
        if expected := self.expected_uploads.get(array_id):
            bounds = ChunkBounds(start=[z, 0, 0], stop=[z + 1, 600, 600])
            pixels = np.full((1, 600, 600), value, "u1")
            call_and_check(
                lambda: self.official_client.upload_chunk(expected.descriptor, bounds, pixels),
                should_succeed=expected.state == "PENDING",
            )
            if expected.state == "PENDING":
                expected.plane_values[z] = value

    @rule(array_id=ARRAY_IDS)
    def publish_upload(self, array_id):
        status = call_and_check(
            lambda: self.official_client.set_upload_status(array_id, "READY"),
            should_succeed=self.get_expected_state(array_id) in ("PENDING", "READY"),
        )
        if status:
            self.expected_uploads[array_id].state = "READY"

    @rule(array_id=ARRAY_IDS)
    def discard_upload(self, array_id):
        self.official_client.set_upload_status(array_id, "DISCARDED")
        if array_id in self.expected_uploads:
            self.expected_uploads[array_id].state = "DISCARDED"

    @invariant()
    def check_server_matches_model(self):
        uploads = self.expected_uploads
        ready_ids = {array_id for array_id in uploads if uploads[array_id].state == "READY"}
        assert set(list_array_ids(self.client)) == ready_ids
        for array_id, expected in uploads.items():
            status = self.client.describe(array_id).upload_status
            assert status.state == expected.state
            if expected.state != "DISCARDED":
                assert status.uploaded_chunks == len(expected.plane_values)
            pixels = call_and_check(
                lambda array_id=array_id: np.asarray(self.client.open(array_id)),
                should_succeed=expected.state == "READY",
            )
            if pixels is not None:
                expected_values = [expected.plane_values.get(z, 0) for z in range(3)]
                assert pixels[:, -1, -1].tolist() == expected_values


def test_upload_lifecycle_matches_model():
    run_state_machine_as_test(
        UploadStateMachine, settings=settings(max_examples=10, stateful_step_count=25)
    )


def test_killed_server_retains_acknowledged_chunks_and_publishes_no_partial_upload(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sender, "_FIRST_RETRY_DELAYS", ())
    monkeypatch.setattr(sender, "_RETRY_DELAY", math.inf)
    pixels = images.make_noise((240, 256, 256), "u1")
    array_id = "scratch/@fields/a"
    rng = random.Random(4)
    acknowledged_indices = set()
    put_chunk = sender.ChunkSender._put_chunk

    def put_and_record_chunk(self, index, chunk):
        put_chunk(self, index, chunk)
        acknowledged_indices.add(index)

    def upload_until_killed(client, target_count, target_reached):
        def on_progress(*_):
            if len(acknowledged_indices) >= target_count:
                target_reached.set()

        with suppress(bt.ServerUnavailableError):
            client.upload(pixels, "a", resume=True, progress=on_progress)

    monkeypatch.setattr(sender.ChunkSender, "_put_chunk", put_and_record_chunk)
    with servers.ServerProcess("--writable", "--state-dir", tmp_path) as server:
        client = bt.connect(server.url)
        for _ in range(5):
            target_count = len(acknowledged_indices) + rng.randint(1, 25)
            target_reached = Event()
            thread = Thread(target=upload_until_killed, args=(client, target_count, target_reached))
            thread.start()
            assert target_reached.wait(30)
            server.kill()
            thread.join()
            server.start()
            info = client.describe(array_id)
            assert info.upload_status.state == "PENDING"
            assert client.tensors() == []
            checksums = _fetch_checksums(client.connection, info)
            stored_indices = {index for index in checksums if checksums[index] is not None}
            assert acknowledged_indices <= stored_indices
        client.upload(pixels, "a", resume=True)
        server.kill()
        server.start()
        np.testing.assert_array_equal(client.open(array_id), pixels)


def test_napari_ome_zarr_reads_pixels_and_scale_of_upload(start_server, tmp_path):
    pixels = images.make_noise((4, 50, 60))
    client = start_server(state_directory=tmp_path, writable=True).client
    client.upload(pixels, "a", dim_labels="zyx", physical_scale=[2, 0.25, 0.25], physical_unit="um")
    (store,) = map(str, tmp_path.glob("uploads/*.ome.zarr"))
    ((levels, layer_arguments, _),) = napari_get_reader(store)(store)
    assert list(layer_arguments["scale"]) == [2, 0.25, 0.25]
    np.testing.assert_array_equal(levels[0], pixels)


def test_only_upload_with_ttl_expires(start_server, monkeypatch):
    client = start_server(writable=True).client
    client.upload(np.ones((3, 3)), "permanent")
    assert client.upload(np.ones((3, 3)), "temporary", ttl_seconds=5).ttl_seconds <= 5
    assert len(list_array_ids(client)) == 2
    monkeypatch.setattr(upload_store, "time", SimpleNamespace(time=lambda: time.time() + 5))
    assert list_array_ids(client) == ["scratch/@fields/permanent"]


def test_upload_remains_readable_after_source_is_deleted(start_server, plane):
    directory, pixels = plane
    running = start_server(directory, writable=True)
    info = running.client.upload(pixels, "n", labels_of=running.get_array_id())
    shutil.rmtree(directory / "plane.zarr")
    (work,) = servers.wait_until(running.client.list_unattached_work)
    assert (work.upload_ids, list_array_ids(running.client)) == ((info.array_id,), [])
    np.testing.assert_array_equal(running.client.open(info.array_id), pixels)


@pytest.mark.skipif(sys.platform != "linux", reason="resource.prlimit requires Linux")
def test_full_disk_raises_upload_error_and_upload_can_resume(tmp_path):
    import resource

    small_pixels = images.make_noise((9, 9))
    large_pixels = images.make_noise((2, 1024, 1024), max_value=60000)
    with servers.ServerProcess("--writable", "--state-dir", tmp_path) as server:

        def set_file_size_limit(max_bytes):
            limits = (max_bytes, resource.RLIM_INFINITY)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)

        client = bt.connect(server.url)
        first = client.upload(small_pixels, "first")
        set_file_size_limit(2**19)
        with pytest.raises(bt.UploadError, match="free some space"):
            client.upload(large_pixels, "second")
        np.testing.assert_array_equal(client.open(first.array_id), small_pixels)
        set_file_size_limit(resource.RLIM_INFINITY)
        second = client.upload(large_pixels, "second", resume=True)
        np.testing.assert_array_equal(client.open(second.array_id), large_pixels)


def test_label_set_of_a_discarded_upload_is_not_shown_on_its_successor(start_server):
    client = start_server(writable=True).client
    array_id = client.upload(np.ones((4, 4)), "a").array_id
    label_id = client.upload(np.full((4, 4), 7, "u1"), "mask", labels_of=array_id).array_id
    client.put_rois(label_id, [bt.Roi({"point": {"x": 1, "y": 1}})])
    client.discard(array_id)
    client.upload(np.zeros((4, 4)), "a")
    with pytest.raises(bt.NotFoundError):
        client.describe(label_id)
    (retained_id,) = set(list_array_ids(client)) - {array_id}
    assert (np.asarray(client.open(retained_id)).min(), len(client.rois(retained_id))) == (7, 1)


def test_versions_do_not_share_the_temporary_file_of_a_killed_write(start_server, tmp_path):
    client = start_server(state_directory=tmp_path, writable=True).client
    pixels = np.ones((4, 4), "u1")
    image_id = client.upload(pixels, "a").array_id
    (image_store,) = tmp_path.glob("uploads/*")
    base_id = client.upload(pixels, "base", labels_of=image_id).array_id
    (store,) = set(tmp_path.glob("uploads/*")) - {image_store}
    (store / "0/c/0/0.__lock").touch()
    version_ids = [
        client.upload(pixels * value, f"v{value}", labels_of=image_id, base=base_id).array_id
        for value in (2, 3)
    ]
    assert [np.asarray(client.open(array_id)).max() for array_id in version_ids] == [2, 3]


def test_version_is_a_copy_on_a_file_system_without_hard_links(start_server, monkeypatch):
    client = start_server(writable=True).client
    pixels = images.make_noise((4, 4), "u1")
    image_id = client.upload(pixels, "a").array_id
    base_id = client.upload(pixels, "base", labels_of=image_id).array_id
    monkeypatch.setattr("os.link", Mock(side_effect=PermissionError))
    version = client.upload(pixels[:1], "same", labels_of=image_id, corner=(0, 0), base=base_id)
    client.discard(base_id)
    np.testing.assert_array_equal(client.open(version.array_id), pixels)


def create_pending_upload(client):
    request = wire_pb2.TensorDescriptor(
        array_id="zarr://scratch/@fields/a", shape=[4, 4], dtype="|u1"
    )
    return client.connection.call_action("add_tensor", request, wire_pb2.TensorDescriptor)


def write_only_chunk(running, pending):
    running.server.services.uploads.write_chunk(
        pending.array_id, pending.content_version, (0, 0), np.ones((4, 4), "u1")
    )


def test_chunk_of_a_discarded_upload_does_not_reach_its_successor(start_server):
    running = start_server(writable=True)
    discarded = create_pending_upload(running.client)
    running.client.discard(discarded.array_id)
    create_pending_upload(running.client)
    with pytest.raises(bt.ContentChangedError):
        write_only_chunk(running, discarded)
    assert running.client.describe(discarded.array_id).upload_status.uploaded_chunks == 0


def test_chunk_is_refused_once_another_server_has_published_its_upload(start_server, tmp_path):
    first, second = (start_server(state_directory=tmp_path, writable=True) for _ in range(2))
    pending = create_pending_upload(first.client)
    set_upload_state(second.client.connection, pending.array_id, "READY", "")
    with pytest.raises(bt.UploadError, match="cannot be changed"):
        write_only_chunk(first, pending)
    assert not np.asarray(second.client.open(pending.array_id)).any()
