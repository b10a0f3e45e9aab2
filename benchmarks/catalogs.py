"""Run `python -m benchmarks.catalogs COUNT` to serve a catalog of COUNT synthetic sources."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def serve_synthetic_catalog(source_count):
    """Run this module in a child process, and yield the URL of its server."""
    command = [sys.executable, "-m", "benchmarks.catalogs", str(source_count)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield server.stdout.readline().strip()


def main(source_count, state_directory):
    """Print the server's URL, and serve until standard input is closed."""
    from napari_biotensor.server.flight.server import TensorServer
    from napari_biotensor.server.settings import ServerSettings

    server = TensorServer(ServerSettings((), state_directory))
    for index in range(source_count):
        source_id = f"tiff_{index * 2654435761 % 2**48:012x}"
        tensor = {
            "array_id": source_id,
            "dim_labels": ["y", "x"],
            "shape": [512, 512],
            "dtype": "<u2",
        }
        url = f"file:///lab/project {index % 10}/plate {index // 10 % 10}/well {index // 100}.tif"
        row = {
            "source_id": source_id,
            "source_url": url,
            "source_type": "tiff",
            "is_resolved": True,
        }
        server.services.catalog.tables.put_source(source_id, row | {"tensors": [tensor]})
    server.services.catalog.tables.flush_changes()
    print(server.link, flush=True)
    sys.stdin.read()
    server.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(int(sys.argv[1]), Path(directory))
