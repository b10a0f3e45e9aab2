"""The command-line interface. Commands import their dependencies lazily, so `--help` is fast."""

import os
import sys

import typer

from napari_biotensor.cli.cache import manage_cache
from napari_biotensor.cli.catalog import list_tensors, show_info
from napari_biotensor.cli.serve import serve_paths
from napari_biotensor.cli.transfer import download_tensor, upload_image
from napari_biotensor.cli.unattached import manage_unattached_work
from napari_biotensor.cli.view import open_viewer
from napari_biotensor.errors import BiotensorError
from napari_biotensor.system.imports import block_pandas_import

app = typer.Typer(
    help="View, serve and transfer large images over the biopb.tensor protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("view")(open_viewer)
app.command("serve")(serve_paths)
app.command("ls")(list_tensors)
app.command("info")(show_info)
app.command("get")(download_tensor)
app.command("put")(upload_image)
app.command("unattached")(manage_unattached_work)
app.command("cache")(manage_cache)


def main() -> None:
    """Run the command line. Report an expected error as one line, and exit with status 1."""
    # Otherwise gRPC logs a handshake failure whenever a new client fetches the certificate.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if sys.argv[1:2] != ["view"]:  # napari needs pandas.
        block_pandas_import()
    try:
        app(prog_name="napari-biotensor")
    except (BiotensorError, OSError) as error:
        sys.exit(" ".join(str(error).splitlines()))
