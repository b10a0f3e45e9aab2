"""Saving a stroke, annotations in bulk, and label sets with long feature tables."""

import statistics
import tempfile
from pathlib import Path
from threading import Event

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from napari.components import ViewerModel
from npe2 import PluginManager

import napari_biotensor as bt
from benchmarks.timing import measure_call, print_header, print_row
from napari_biotensor.layers.annotations.edits import AnnotationEdits, add_annotation_layer
from napari_biotensor.layers.annotations.layer_data import build_annotation_data
from napari_biotensor.layers.editing.session import EditSession
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.system.directories import get_data_directory
from tests.support.proxy import run_proxy

PLUGIN = "napari-biotensor"
SIZES = (2_048, 100_000)
NETWORK = 50, 0.02


def make_cells(block_id=None, block_info=None):
    """Return a block of square cells of 32 pixels, each with its own label."""
    height, width = block_info[None]["chunk-shape"]
    first_label = 1 + 1024 * (block_id[0] * 100 + block_id[1])
    labels = np.arange(first_label, first_label + 1024, dtype="u4").reshape(32, 32)
    return labels.repeat(32, 0).repeat(32, 1)[:height, :width]


def count_stored_bytes(directory):
    """Return the disk usage, in which the hard links of a file count once."""
    return sum(
        {(s := path.stat()).st_ino: s.st_blocks * 512 for path in directory.rglob("*")}.values()
    )


def save_stroke(client, base_id, position):
    base = client.describe(base_id, metadata=True)
    session = EditSession(client, base, client.describe(base_id.partition("/@")[0], metadata=True))
    window = session.open_window(*session.read_base((slice(position - 100, position + 100),) * 2))
    labels = window.recorded.copy()
    np.fill_diagonal(labels, base.max_label + 1)
    session.record_edits(window, labels)
    duration_ms, (info, _) = measure_call(session.save_version)
    session.journal.discard()
    return duration_ms, info


def measure_strokes(client, remote_client, proxy, state_directory):
    print_header(
        "One stroke across four chunks", "loopback (ms)", "50 Mbit/s (ms)", "sent (kB)",
        "stored (kB)", "overview of the base (ms)", "of the version (ms)",
    )  # fmt: skip
    for size in SIZES:
        chunks = da.core.normalize_chunks(1024, (size, size))
        cells = da.map_blocks(make_cells, chunks=chunks, dtype="u4", meta=np.empty((0, 0), "u4"))
        base = client.upload(cells, "cells", labels_of=client.tensors(f"{size}.zarr")[0].array_id)
        base_overview_ms, _ = measure_call(np.asarray, client.open(base.array_id, -1))
        stored_bytes = count_stored_bytes(state_directory)
        runs = [save_stroke(client, base.array_id, 1024) for _ in range(3)]
        stored_bytes = (count_stored_bytes(state_directory) - stored_bytes) / len(runs)
        overview_ms, _ = measure_call(np.asarray, client.open(runs[0][1].array_id, -1))
        proxy.take_byte_counts()
        remote_ms, _ = save_stroke(remote_client, runs[-1][1].array_id, 1024)
        print_row(
            f"{size:,}², a label in every pixel",
            statistics.median(duration_ms for duration_ms, _ in runs),
            remote_ms,
            sum(proxy.take_byte_counts()) / 1000,
            stored_bytes / 1000,
            base_overview_ms,
            overview_ms,
        )


def measure_points(client, count):
    """Return the milliseconds to save and load a layer, then a list of `Roi`s."""
    rng, viewer = np.random.default_rng(0), ViewerModel()
    array_id = client.upload(np.zeros((9, 9), "u1"), f"points {count} {client.url[-5:]}").array_id
    (image,) = bt.add_layers(viewer, client, array_id)
    features = {"area": rng.random(count), "score": rng.random(count)}
    features["class"] = rng.choice(["tumor", "stroma"], count)
    layer = viewer.add_points(rng.random((count, 2)) * 100_000, features=features)
    baselines = get_layer_manager(viewer).annotation_baselines

    def save_layer():
        edits = AnnotationEdits(layer, image, "a", baselines)
        edits.send_changes()
        edits.update_baseline(layer)

    def load_layer():
        (layer_data,) = build_annotation_data("a", client.rois(array_id), [])
        return add_annotation_layer(viewer, image, "a", layer_data, baselines)

    save_ms, _ = measure_call(save_layer)
    load_ms, loaded = measure_call(load_layer)
    assert loaded.features["area"].equals(layer.features["area"])
    read_ms, rois = measure_call(client.rois, array_id)
    other_id = client.upload(np.zeros((9, 9), "u1"), f"rois {count} {client.url[-5:]}").array_id
    return save_ms, load_ms, measure_call(client.put_rois, other_id, rois)[0], read_ms


def measure_features(client, title):
    image_id = client.tensors(f"{SIZES[0]}.zarr")[0].array_id
    rng, labels = np.random.default_rng(0), np.ones((SIZES[0],) * 2, "u4")
    table = pd.DataFrame({"index": np.arange(10**6), "area": rng.random(10**6)})
    table["class"] = rng.choice(["tumor", "stroma"], len(table))
    plain = client.upload(labels, f"plain {client.url[-5:]}", labels_of=image_id)
    long = client.upload(labels, f"long {client.url[-5:]}", labels_of=image_id, features=table)
    rounds = []
    for _ in range(5):
        viewer, table_event = ViewerModel(), Event()
        plain_ms, _ = measure_call(bt.add_layers, ViewerModel(), client, plain.array_id)
        long_ms, (layer,) = measure_call(bt.add_layers, viewer, client, long.array_id)
        layer.events.features.connect(lambda _, event=table_event: event.set())
        table_ms, has_table = measure_call(table_event.wait, 60)
        assert has_table
        rounds.append((plain_ms, long_ms, long_ms + table_ms))
    print_row(title, *np.median(rounds, 0))


def main():
    PluginManager.instance().discover()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for size in SIZES:
            zarr.create_array(directory / f"data/{size}.zarr", shape=(size, size), dtype="u1")
        with (
            bt.serve(directory / "data") as server,
            run_proxy(int(server.url.rpartition(":")[2]), *NETWORK) as proxy,
        ):
            client, remote_client = bt.connect(server.url), bt.connect(proxy.url, server.token)
            print_header(
                "Points with three features (ms)", "save a layer", "load it", "`put_rois`", "`rois`"
            )
            measure_points(client, 100)
            for count in (20_000, 200_000, 1_000_000):
                print_row(f"{count:,}", *measure_points(client, count))
            print_row("200,000 at 50 Mbit/s", *measure_points(remote_client, 200_000))
            print_header(
                "Open a label set (ms)", "no features", "10⁶ rows", "until the table is there"
            )
            measure_features(client, "Loopback")
            measure_features(remote_client, "50 Mbit/s")
            measure_strokes(client, remote_client, proxy, get_data_directory())
