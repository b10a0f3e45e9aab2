"""Complete uploads: round trips, rejection, cancellation, resumption and confirmation."""

import warnings
from functools import partial
from threading import Event

import dask.array as da
import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import images

PIXELS = images.make_noise((3, 1100, 1100), "u1")


def make_interrupting_callback(chunk_count):
    """Return a progress callback that raises once `chunk_count` chunks are completed."""

    def raise_at_limit(completed_count, total_count):
        if completed_count >= chunk_count:
            raise InterruptedError

    return raise_at_limit


@pytest.mark.parametrize(
    "to_array", [np.asarray, lambda pixels: da.from_array(pixels, (2, 300, 700))]
)
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "c8", "?"])
def test_pixels_axes_and_calibration_round_trip(server, to_array, dtype):
    pixels = PIXELS.astype(dtype)
    progress_calls = []
    info = server.client.upload(
        to_array(pixels),
        "Zoë's result",
        dim_labels="zyx",
        physical_scale=[2, 0.3, 0.3],
        physical_unit="µm",
        progress=lambda *counts: progress_calls.append(counts),
    )
    assert (info.dim_labels, info.physical_scale) == (tuple("zyx"), (2, 0.3, 0.3))
    assert (info.upload_status.state, info.ttl_seconds) == ("READY", None)
    assert progress_calls[-1][0] == progress_calls[-1][1] and len(info.pyramid) > 1
    np.testing.assert_array_equal(server.client.open(info.array_id), pixels)


def test_rejected_uploads_do_not_modify_existing_data(server, start_server):
    client = server.client
    existing_info = client.upload(PIXELS, "existing")
    invalid_calls = {
        "taken": lambda: client.upload(PIXELS + 1, "EXISTING"),
        "name": lambda: client.upload(PIXELS, "../up"),
        "numeric dtype": lambda: client.upload(np.array(["a"]), "text"),
        "do not match the image": lambda: client.upload(
            PIXELS[:2], "short", labels_of=server.get_array_id("cells")
        ),
        "read-only": lambda: start_server().client.upload(PIXELS, "a"),
    }
    for message, invalid_call in invalid_calls.items():
        with pytest.raises(bt.BiotensorError, match=message):
            invalid_call()
    np.testing.assert_array_equal(client.open(existing_info.array_id), PIXELS)


def test_cancelled_upload_releases_its_name(server):
    cancel = Event()
    with pytest.raises(bt.UploadCancelledError):
        server.client.upload(PIXELS, "a", cancel=cancel, progress=lambda *_: cancel.set())
    assert server.client.describe("scratch/@fields/a").upload_status.state == "DISCARDED"
    server.client.upload(PIXELS, "a")


def test_resume_sends_missing_and_modified_chunks(server):
    with pytest.raises(InterruptedError):
        server.client.upload(PIXELS, "a", progress=make_interrupting_callback(2))
    assert server.client.query("SELECT state FROM uploads").to_pylist() == [{"state": "PENDING"}]
    with pytest.raises(bt.UploadError, match="resume"):
        server.client.upload(PIXELS, "a")
    modified_pixels = PIXELS.copy()
    modified_pixels[0, 0, 0] += 1
    info = server.client.upload(modified_pixels, "a", resume=True)
    np.testing.assert_array_equal(server.client.open(info.array_id), modified_pixels)


def test_server_limitations_are_confirmed_before_any_chunk_is_sent(upstream):
    client = bt.connect(upstream.url)
    messages = []
    calibration = {"dim_labels": "zyx", "physical_scale": [1, 1, 1], "physical_unit": "um"}
    with pytest.raises(bt.UploadCancelledError):
        client.upload(PIXELS, "a", confirm=messages.append, **calibration)
    assert "pixel size" in messages[0] and "delete it after 1 day" in messages[0]
    assert upstream.count_requests("put") == 0
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        info = client.upload(PIXELS, "b", **calibration)
    assert [warning.category for warning in recorded_warnings] == [bt.UploadWarning]
    np.testing.assert_array_equal(client.open(info.array_id), PIXELS)


def test_declining_limitations_on_resume_preserves_uploaded_chunks(server):
    client = server.client
    messages = []
    with pytest.raises(InterruptedError):
        client.upload(PIXELS, "a", ttl_seconds=600, progress=make_interrupting_callback(2))
    with pytest.raises(bt.UploadCancelledError):
        client.upload(PIXELS, "a", resume=True, confirm=messages.append)
    status = client.describe("scratch/@fields/a").upload_status
    assert "delete it after 0:" in messages[0]
    assert status.state == "PENDING" and status.uploaded_chunks
    client.upload(PIXELS, "a", ttl_seconds=600, resume=True, confirm=messages.append)
    assert len(messages) == 1


def test_small_planes_share_chunks(start_server):
    pixels = np.arange(2000 * 16 * 16, dtype="u4").reshape(2000, 16, 16)
    client = start_server(writable=True).client
    info = client.upload(pixels, "a", dim_labels="tyx")
    assert info.upload_status.uploaded_chunks == 8
    np.testing.assert_array_equal(client.open(info.array_id), pixels)


@pytest.mark.parametrize(
    "change",
    [
        {"offset": [0, 5, 9]},
        {"direction": np.eye(3)},
        {"orientation": ["superior-to-inferior", "", ""]},
    ],
)
def test_resume_refuses_another_position_or_direction(start_server, change):
    client, pixels = start_server(writable=True).client, PIXELS[:, :8, :8]
    options = {
        "dim_labels": "zyx",
        "physical_scale": [2, 0.3, 0.3],
        "physical_unit": "mm",
        "offset": [0, 5, 7.1],
        "direction": [[1, 0, 0], [0, 0.6, -0.8], [0, 0.8, 0.6]],
        "orientation": ["inferior-to-superior", "", ""],
    }
    with pytest.raises(InterruptedError):
        client.upload(pixels, "a", progress=make_interrupting_callback(1), **options)
    with pytest.raises(bt.UploadError, match="different"):
        client.upload(pixels, "a", resume=True, **options | change)
    assert client.upload(pixels, "a", resume=True, **options).upload_status.state == "READY"


def test_resume_at_another_corner_clears_the_first_region(server):
    client, patch = server.client, np.ones((1, 4, 4), "u1")
    upload = partial(client.upload, patch, "a", labels_of=server.get_array_id("cells"))
    with pytest.raises(InterruptedError):
        upload(corner=(0, 0, 0), progress=make_interrupting_callback(1))
    info = upload(corner=(2, 1050, 1050), resume=True)
    expected = np.zeros(info.shape)
    expected[0, 2, 1050:1054, 1050:1054] = 1
    np.testing.assert_array_equal(client.open(info.array_id), expected)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_cancellation_keeps_what_another_client_has_published_under_the_name(
    start_server, is_resumed
):
    client, pixels, cancel = start_server(writable=True).client, PIXELS[0, :8, :8], Event()

    def publish_and_cancel(*_):
        if not is_resumed:
            client.discard("scratch/@fields/a")
        client.upload(pixels, "a", resume=is_resumed)
        cancel.set()

    with pytest.raises(bt.UploadCancelledError):
        client.upload(pixels, "a", progress=publish_and_cancel, cancel=cancel)
    np.testing.assert_array_equal(client.open("scratch/@fields/a"), pixels)


def test_resume_without_checksums_overwrites_labels_that_became_empty(upstream):
    upstream.add_tensor("a", PIXELS[0, :8, :8], "yx")
    client, labels = bt.connect(upstream.url), np.ones((8, 8), "u1")
    with pytest.raises(InterruptedError):
        client.upload(labels, "b", labels_of="a", progress=make_interrupting_callback(1))
    labels[:] = 0
    info = client.upload(labels, "b", labels_of="a", resume=True)
    np.testing.assert_array_equal(client.open(info.array_id), labels)


def test_upload_is_not_published_if_the_server_has_lost_a_chunk(upstream):
    upstream.add_tensor("a", PIXELS[0, :8, :8], "yx")
    client, array_id = bt.connect(upstream.url), "a/@labels/b"
    with pytest.raises(bt.UploadError, match="was not published"):
        client.upload(
            PIXELS[0, :8, :8],
            "b",
            labels_of="a",
            progress=lambda *_: upstream.tensors[array_id].uploaded_indices.clear(),
        )
    assert client.describe(array_id).upload_status.state == "PENDING"


def test_chunk_is_refused_if_the_name_was_reused_during_the_confirmation(start_server):
    client, pixels = start_server(writable=True).client, PIXELS[0, :8, :8]
    image_id = client.upload(pixels, "a").array_id

    def reuse_name(message):
        client.discard(f"{image_id}/@labels/b")
        with pytest.raises(InterruptedError):
            client.upload(pixels, "b", labels_of=image_id, progress=make_interrupting_callback(1))
        return True

    mixed_features = {"index": [1, 2], "grade": [1, "high"]}
    with pytest.raises(bt.UploadError, match="reused its name"):
        client.upload(pixels, "b", labels_of=image_id, features=mixed_features, confirm=reuse_name)
