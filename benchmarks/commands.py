"""Wall-clock time of the command-line commands, including process startup."""

import itertools
import subprocess
import tempfile

import napari_biotensor as bt
from benchmarks import data
from benchmarks.timing import measure_call, print_header, print_row, run_interleaved
from tests.support import servers


def main():
    movie_path = data.ensure_zarr_movie(100, 1024)
    with bt.serve(movie_path) as server, tempfile.TemporaryDirectory() as directory:
        client = bt.connect(server.url)
        link = client.describe(client.tensors()[0].array_id).link
        plane_path = bt.export(link, f"{directory}/plane.ome.tif", region="t=3")
        unique_names = itertools.count()
        # Each function takes a unique output name, and returns the command's arguments.
        argument_builders = {
            "`ls`": lambda _: ("ls", server.url),
            "`info`": lambda _: ("info", link),
            "`get` a plane": lambda name: (
                "get",
                link,
                f"{directory}/{name}.tif",
                "--region",
                "t=3",
            ),
            "`get` 200 MB as OME-Zarr": lambda name: ("get", link, f"{directory}/{name}.zarr"),
            "`get` 200 MB as OME-TIFF": lambda name: ("get", link, f"{directory}/{name}.tif"),
            "`put` a plane": lambda name: ("put", plane_path, server.url, "--name", name),
            "`put` 200 MB": lambda name: ("put", movie_path, server.url, "--name", name),
        }

        def make_variant(build_arguments):
            def run_round(_):
                command = servers.build_command(*build_arguments(next(unique_names)))
                return measure_call(subprocess.check_output, command)[0]

            return run_round

        variants = {title: make_variant(builder) for title, builder in argument_builders.items()}
        times_ms = run_interleaved(variants, 3)
    print_header("Command", "ms")
    for title, elapsed_ms in times_ms.items():
        print_row(title, elapsed_ms)
