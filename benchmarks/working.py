"""Extraction, 3-D view, offline copies and view links, on 200 MB and on 1.1 TB."""

import numpy as np
import zarr
from napari.components import ViewerModel
from npe2 import PluginManager

import napari_biotensor as bt
from benchmarks import data
from benchmarks.timing import measure_call, print_header, print_row
from tests.support import images


def measure_operations(path, *, should_copy_offline):
    """Run each operation once on the image at `path`, and return the milliseconds by title."""
    viewer = ViewerModel()
    times_ms = {}
    with bt.serve(path) as server:
        client = bt.connect(server.url)
        array_id = client.tensors(path.name)[0].array_id
        link = client.describe(array_id).link
        times_ms["Open the link"], (image,) = measure_call(
            lambda: viewer.open(link, plugin="napari-biotensor")
        )
        times_ms["Extract 1024²"], region_layer = measure_call(
            bt.extract, viewer, image, np.s_[3:4, :1024, :1024]
        )
        labels = viewer.add_labels(
            (region_layer.data % 3).astype(int),
            scale=region_layer.scale,
            translate=region_layer.translate,
            units=region_layer.units,
        )
        times_ms["Upload its labels"], _ = measure_call(bt.upload_labels, viewer, labels, image)
        times_ms["Copy a view link"], view_link = measure_call(bt.view_link, viewer, image)
        times_ms["Open it"], _ = measure_call(
            lambda: ViewerModel().open(view_link, plugin="napari-biotensor")
        )
        del viewer.layers[1:]
        times_ms["Switch to 3-D"], _ = measure_call(setattr, viewer.dims, "ndisplay", 3)
        times_ms["Keep offline"] = (
            measure_call(bt.keep_offline, link)[0] if should_copy_offline else None
        )
    return times_ms


def main():
    def write_sparse_pyramid(path):
        levels = [np.zeros((1, 64 >> level, 64 >> level), "u2") for level in range(7)]
        images.write_ome_zarr(path, levels, "zyx", scale=[2, 0.5, 0.5])
        for level in range(7):
            zarr.create_array(
                path / str(level),
                shape=(128, 65536 >> level, 65536 >> level),
                dtype="u2",
                chunks=(1, 512, 512),
                zarr_format=2,
                overwrite=True,
            )

    PluginManager.instance().discover()
    # Warm up, because napari imports many modules on first use.
    measure_operations(data.ensure_zarr_movie(12, 1024), should_copy_offline=False)
    small_times_ms = measure_operations(data.ensure_zarr_movie(100, 1024), should_copy_offline=True)
    large_times_ms = measure_operations(
        data.ensure_cached_file("terabyte.zarr", write_sparse_pyramid), should_copy_offline=False
    )
    print_header("Work (ms)", "200 MB", "1.1 TB, empty chunks")
    for title in small_times_ms:
        print_row(title, small_times_ms[title], large_times_ms[title])
    with bt.serve(data.ensure_zarr_slide(16384)) as server:
        client = bt.connect(server.url)
        link = client.describe(client.tensors("slide")[0].array_id).link
        print_row("Keep a 715 MB pyramid offline", measure_call(bt.keep_offline, link)[0], None)
