"""New versions of a label set, with its features and colors."""

import numpy as np
import pandas as pd
import pytest
import zarr

import napari_biotensor as bt
from napari_biotensor.client.label_features import fetch_features
from napari_biotensor.client.uploads.versions import LabelPatch, LabelVersion
from napari_biotensor.core import grid
from napari_biotensor.core.metadata.label_colors import parse_label_colors
from tests.support import images, servers
from tests.support.acquisition import AcquisitionWriter

SHAPE = (2, 2500, 2300)


@pytest.fixture(scope="module")
def labels():
    return np.kron(images.make_noise((2, 50, 46), "u2"), np.ones((50, 50), "u2"))


@pytest.fixture
def store(tmp_path):
    return images.write_ome_zarr(
        tmp_path / "data/a.zarr", np.zeros(SHAPE, "u1"), "zyx", scale=[2, 1, 1]
    )


@pytest.fixture
def running(start_server, store, tmp_path):
    return start_server(store, writable=True, state_directory=tmp_path / "state")


def upload_patch(client, base_id, name, patch, corner=(1, 1000, 1000), **options):
    image_id = base_id.partition("/@")[0]
    return client.upload(patch, name, labels_of=image_id, corner=corner, base=base_id, **options)


def apply_patch(labels, patch):
    expected = labels.astype(np.result_type(labels, np.min_scalar_type(patch.max())))
    expected[1:2, 1000 : 1000 + patch.shape[1], 1000 : 1000 + patch.shape[2]] = patch
    return expected


def test_version_stores_only_changed_chunks_and_outlives_its_base(running, labels, tmp_path):
    client = running.client
    base = client.upload(labels, "cells", labels_of=running.get_array_id())
    # It touches four chunks, and changes one.
    patch = labels[1:, 1000:1100, 1000:1100].astype("i8")
    patch[0, :9, :9] = 0
    version = upload_patch(client, base.array_id, "fixed", patch)
    assert (version.upload_status.uploaded_chunks, version.dtype) == (1, labels.dtype)
    chunk_files = [p for p in (tmp_path / "state").glob("uploads/*/0/c/*/*/*") if p.is_file()]
    assert len({path.stat().st_ino for path in chunk_files}) == len(chunk_files) // 2 + 1
    assert {t.array_id: t.version_of for t in client.tensors()}[version.array_id] == base.array_id
    np.testing.assert_array_equal(client.open(base.array_id), labels)
    client.discard(base.array_id)
    np.testing.assert_array_equal(client.open(version.array_id), apply_patch(labels, patch))


def test_label_that_the_base_cannot_hold_widens_the_version(running, labels):
    client, patch = running.client, np.full((1, 3, 3), 70_000)
    base = client.upload(labels, "cells", labels_of=running.get_array_id())
    version = upload_patch(client, base.array_id, "fixed", patch)
    assert (base.max_label, version.max_label, version.dtype) == (labels.max(), 70_000, "u4")
    np.testing.assert_array_equal(client.open(version.array_id), apply_patch(labels, patch))


def test_version_of_a_set_in_a_file_leaves_the_file_unchanged(start_server, store, labels):
    images.add_label_set(store, "cells", labels.astype("i4"), "zyx")
    files = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    running, patch = start_server(store, writable=True), np.full((1, 3, 3), 7)
    base_id = running.get_array_id() + "/@labels/cells"
    version = upload_patch(running.client, base_id, "fixed", patch)
    np.testing.assert_array_equal(running.client.open(version.array_id), apply_patch(labels, patch))
    assert running.client.tensors("fixed")[0].version_of == base_id
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == files


@pytest.mark.parametrize("index", [np.s_[0], np.s_[:, ::2, ::2]], ids=["one plane", "coarser"])
def test_base_that_is_not_on_the_pixels_of_its_image_is_refused(start_server, store, labels, index):
    images.add_label_set(store, "cells", labels[index], "zyx"[-labels[index].ndim :])
    running = start_server(store, writable=True)
    with pytest.raises(bt.InvalidRequestError) as caught:
        upload_patch(
            running.client, running.get_array_id() + "/@labels/cells", "b", labels[:1, :1, :1]
        )
    assert caught.value.reason == "bad_base"


def test_only_the_pyramid_above_a_change_is_recomputed(start_server, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(16384, 16384), dtype="u1", dimension_names="yx")
    running = start_server(tmp_path / "a.zarr", writable=True)
    client = running.client
    labels = np.kron(images.make_noise((128, 128), "u1"), np.ones((128, 128), "u1"))
    base = client.upload(labels, "cells", labels_of=running.get_array_id())
    factor = base.pyramid[-1].factors[0]
    np.testing.assert_array_equal(client.open(base.array_id, -1), labels[::factor, ::factor])
    reader = running.server.services.chunks.reader
    base_step_count = reader.step_count
    labels[5000:5100, 5000:5100] = 255
    version = upload_patch(client, base.array_id, "b", labels[5000:5100, 5000:5100], (5000, 5000))
    np.testing.assert_array_equal(client.open(version.array_id, -1), labels[::factor, ::factor])
    assert 0 < reader.step_count - base_step_count <= base_step_count / 16


def test_server_without_versions_is_sent_everything_after_a_warning(upstream, labels):
    upstream.add_tensor("a", np.zeros(SHAPE, "u1"), "zyx")
    client, patch = bt.connect(upstream.url), np.full((1, 3, 3), 7)
    base = client.upload(labels, "cells", labels_of="a")
    with pytest.warns(bt.UploadWarning, match="entire label set must be sent: up to 21.9 MiB"):
        version = upload_patch(client, base.array_id, "fixed", patch)
    np.testing.assert_array_equal(client.open(version.array_id), apply_patch(labels, patch))
    with pytest.raises(bt.UploadCancelledError, match="will not keep this upload's features"):
        client.upload(labels, "b", labels_of="a", features={"index": [1]}, confirm=lambda _: False)


@pytest.mark.parametrize("row_count", [3, 20_000])
def test_features_and_colors_are_inherited_exported_and_copied(
    running, start_server, labels, tmp_path, row_count
):
    client, patch = running.client, labels[:1, :1, :1]
    features = pd.DataFrame({"index": np.arange(1, row_count + 1), "area": 0.5, "class": "a"})
    options = {"features": features, "colors": {1: (255, 0, 0)}}
    base = client.upload(labels, "cells", labels_of=running.get_array_id(), **options)
    same = upload_patch(client, base.array_id, "same", patch)
    row = {"index": [2], "area": [9.0], "class": ["b"]}
    edited = upload_patch(
        client, same.array_id, "edited", patch, features=row, colors={2: (0, 9, 0)}
    )
    client.discard(base.array_id)
    pd.testing.assert_frame_equal(client.features(same.array_id), features)
    features.loc[1] = [2, 9.0, "b"]
    output = bt.export(edited.link, tmp_path / "out.ome.zarr", region="y=0:9")
    copy = bt.keep_offline(edited.link)
    for store, name in [(output, "out.ome.zarr"), (copy.directory, "@labels/edited")]:
        reader = start_server(store).client
        (entry,) = [tensor for tensor in reader.tensors() if tensor.name.endswith(name)]
        pd.testing.assert_frame_equal(reader.features(entry.array_id), features)
        colors = parse_label_colors(reader.describe(entry.array_id, metadata=True).metadata)
        assert colors == {1: (255, 0, 0, 255), 2: (0, 9, 0, 255)}
    with pytest.warns(bt.ExportWarning, match="no features"):
        bt.export(edited.link, tmp_path / "out.ome.tif", region="y=0:9")


@pytest.mark.parametrize(
    "options",
    [
        {"features": {"label": [1]}},
        {"features": {"index": [1, 1]}},
        {"features": {"index": [1.5]}},
        {"colors": {1: (0.5, 0.5, 0.5)}},
    ],
)
def test_invalid_features_or_colors_are_refused_before_the_name_is_taken(running, labels, options):
    with pytest.raises(bt.InvalidRequestError, match="must"):
        running.client.upload(labels, "cells", labels_of=running.get_array_id(), **options)
    assert len(running.client.query("FROM uploads")) == 0


def test_version_covers_the_planes_that_its_image_has_gained(start_server, tmp_path):
    writer = AcquisitionWriter(tmp_path / "data", "append")
    for index in range(2):
        writer.write_frame(index)
    running = start_server(writer.path, writable=True)
    client, image_id = running.client, running.get_array_id()
    base = client.upload(np.full((2, 64, 64), 3, "u1"), "cells", labels_of=image_id)
    writer.write_frame(2)
    servers.wait_until(lambda: client.describe(image_id).shape[0] == 3)
    version = upload_patch(client, base.array_id, "b", np.full((1, 1, 1, 1), 7), (2, 0, 5, 5))
    expected = np.zeros((3, 1, 64, 64))
    expected[:2], expected[2, 0, 5, 5] = 3, 7
    np.testing.assert_array_equal(client.open(version.array_id), expected)


def test_feature_of_mixed_types_is_named_and_kept_as_text(running, labels):
    features = {"index": [1, 2], "grade": [1, "high"]}
    with pytest.warns(bt.UploadWarning, match="'grade' as text"):
        info = running.client.upload(
            labels, "a", labels_of=running.get_array_id(), features=features
        )
    assert running.client.features(info.array_id)["grade"].tolist() == ["1", "high"]


@pytest.mark.parametrize(
    ("new_class", "expected_class"), [(pd.Categorical(["c"]), "c"), (["c"], "c"), ([7], "7")]
)
def test_version_with_other_feature_columns_keeps_the_values_of_its_base(
    start_server, new_class, expected_class
):
    client, pixels = start_server(writable=True).client, np.ones((4, 4), "u1")
    image_id = client.upload(pixels, "a").array_id
    tracks = [2**60 + 1, 2**60 + 3]
    features = {"index": [1, 3], "track": tracks, "class": pd.Categorical(["a", "b"])}
    base = client.upload(pixels, "cells", labels_of=image_id, features=features)
    row = {"index": [2], "class": new_class, "note": ["new"]}
    version = upload_patch(client, base.array_id, "b", pixels, None, features=row)
    table = fetch_features(client.connection, client.describe(version.array_id, metadata=True))
    assert table.to_pydict() == {
        "index": [1, 2, 3],
        "track": [tracks[0], None, tracks[1]],
        "class": ["a", expected_class, "b"],
        "note": [None, "new", None],
    }


def test_overlapping_patches_of_any_size_are_applied_in_order(start_server):
    client, expected = start_server(writable=True).client, np.ones((60, 70), "u1")
    image = client.describe(client.upload(expected, "a").array_id, metadata=True)
    base = client.upload(expected, "cells", labels_of=image.array_id)
    rng, patches = np.random.default_rng(0), []
    for label in range(2, 90):
        start = rng.integers(0, (52, 62))
        box = grid.make_box(start.tolist(), (start + rng.integers(1, 9, 2)).tolist())
        expected[box] = label
        patches.append(LabelPatch(box, lambda _, label=label: np.array(label), label))
    base = client.describe(base.array_id, metadata=True)
    version = LabelVersion(client.connection, base, image, patches)
    for chunk_shape in [(60, 70), (13, 9)]:
        for _, box in grid.iter_tiles(grid.make_full_box(expected.shape), chunk_shape):
            np.testing.assert_array_equal(version[box], expected[box])


def test_negative_labels_of_a_base_are_not_wrapped_around(start_server, tmp_path):
    pixels = np.full((8, 8), -1, "i2")
    images.add_label_set(images.write_ome_zarr(tmp_path / "a", pixels, "yx"), "b", pixels, "yx")
    running = start_server(tmp_path / "a", writable=True)
    base_id = running.get_array_id() + "/@labels/b"
    with pytest.raises(bt.InvalidRequestError, match="from -1 to -1"):
        upload_patch(running.client, base_id, "c", np.ones((1, 1), "u1"), (0, 0))
