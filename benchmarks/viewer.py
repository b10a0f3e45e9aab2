"""Slider and camera steps in a napari window, including rendering, against a NumPy layer."""

from collections import Counter
from functools import partial
from statistics import median

import numpy as np

import napari_biotensor as bt
from benchmarks import data, window
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from napari_biotensor.client.context import get_default_context
from tests.support import images


def benchmark_navigation(title, path, apply_step, step_count):
    """Print the median time of `apply_step(viewer, step_index)` and the rendering after it."""
    # Use a new window: Mesa crashes when napari renders RGB after layers have been removed.
    viewer = window.open_viewer()
    with bt.serve(path) as server:
        client = bt.connect(server.url)
        (lazy_layer,) = bt.add_layers(viewer, client, client.tensors()[0].array_id)
        if lazy_layer.multiscale:
            pixels = [np.asarray(level) for level in lazy_layer.data]
        else:
            pixels = np.asarray(lazy_layer.data)
        numpy_layer = viewer.add_image(
            pixels,
            scale=lazy_layer.scale,
            units=lazy_layer.units,
            contrast_limits=lazy_layer.contrast_limits,
        )

        final_flags, provisional_counts = [], Counter()

        def render_step(step_index):
            apply_step(viewer, step_index)
            final_flags.append(window.render_view(viewer))

        def measure_steps(layer, *, is_cold=False):
            lazy_layer.visible = layer is lazy_layer
            numpy_layer.visible = layer is numpy_layer
            if is_cold:
                get_default_context().chunk_cache.clear()
            final_flags.clear()
            times_ms = [measure_call(render_step, index)[0] for index in range(step_count)]
            provisional_counts[is_cold] += final_flags.count(False)
            return median(times_ms)

        variants = {
            "cold": lambda _: measure_steps(lazy_layer, is_cold=True),
            "warm": lambda _: measure_steps(lazy_layer),
            "numpy": lambda _: measure_steps(numpy_layer),
        }
        times_ms = run_interleaved(variants, 3)
        viewer.close()
    numpy_ms = times_ms["numpy"]
    cells = [
        f"{times_ms[name]:.0f} ({times_ms[name] / numpy_ms:.2f}x)" for name in ("warm", "cold")
    ]
    provisional_text = (
        f"{provisional_counts[False]}; {provisional_counts[True]} of {3 * step_count}"
    )
    print_row(title, numpy_ms, *cells, provisional_text)


def benchmark_adding(channel_count):
    """Print the time to add the channels of an image, three of them visible."""
    pixels = data.make_pixels((channel_count, 1024, 1024))
    path = data.ensure_cached_file(
        f"channels-{channel_count}.zarr",
        lambda path: images.write_ome_zarr(path, pixels, "cyx", chunks=(1, 512, 512)),
    )

    def add_arrays(viewer):
        for index, plane in enumerate(pixels):
            viewer.add_image(
                plane, visible=index < 3, contrast_limits=(0, 999), blending="additive"
            )

    def measure_adding(add_layers):
        viewer = window.open_viewer()
        elapsed_ms, _ = measure_call(lambda: (add_layers(viewer), window.render_view(viewer)))
        viewer.close()
        return elapsed_ms

    with bt.serve(path) as server:
        client = bt.connect(server.url)
        add_tensor = partial(bt.add_layers, client=client, array_id=client.tensors()[0].array_id)
        variants = {
            "numpy": lambda _: measure_adding(add_arrays),
            "ours": lambda _: measure_adding(add_tensor),
        }
        numpy_ms, own_ms = run_interleaved(variants, 3 if channel_count < 10 else 1).values()
    print_row(str(channel_count), numpy_ms, f"{own_ms:,.0f} ({own_ms / numpy_ms:.2f}x)")


def move_slider(viewer, step_index):
    viewer.dims.set_current_step(0, step_index)


def pan_camera(viewer, step_index):
    viewer.scene.camera.zoom = 1.9
    viewer.scene.camera.center = (4000, 1000 + 300 * step_index)


def main():
    print_header(
        "A step (ms)", "NumPy layer", "ours, seen before", "ours, cold", "Provisional frames"
    )
    benchmark_navigation("Slider, Zarr 1024²", data.ensure_zarr_movie(100, 1024), move_slider, 40)
    benchmark_navigation("Pan, Zarr 16384²", data.ensure_zarr_slide(16384), pan_camera, 20)
    rgb_path = data.ensure_tiff_slide(16384, is_rgb=True)
    benchmark_navigation("Pan, TIFF 16384² RGB", rgb_path, pan_camera, 20)
    print()
    print_header("Channels added (ms)", "NumPy layers", "ours")
    for channel_count in (1, 15, 60):
        benchmark_adding(channel_count)
