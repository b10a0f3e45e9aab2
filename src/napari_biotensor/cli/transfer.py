"""The `get` and `put` commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from napari_biotensor.cli.options import (
    ConnectionArguments,
    ImageName,
    TensorLink,
    add_connection_options,
)
from napari_biotensor.protocol.links import parse_link

# A small cache is sufficient: only the chunks at the boundary of a block are read twice.
_CACHE_BYTES = 128 * 2**20


@add_connection_options
def download_tensor(
    connection: ConnectionArguments,
    link: TensorLink,
    output_path: Annotated[
        Path, Argument(metavar="OUT", help="The file to create: NAME.ome.zarr or NAME.ome.tif.")
    ],
    level: Annotated[
        int, Option("--level", help="The pyramid level: 0 is full resolution, -1 the coarsest.")
    ] = 0,
    region: Annotated[
        str | None,
        Option(
            "--region", help="The region in full-resolution pixels, such as z=10,y=0:512,x=0:512."
        ),
    ] = None,
    image: ImageName = None,
) -> None:
    """Save a tensor, or a region of one level, with its calibration."""
    from napari_biotensor.opening import resolve_tensor_link
    from napari_biotensor.transfer.export import export_tensor

    parsed_link = resolve_tensor_link(link, image)
    client = connection.create_client(parsed_link)
    client.connection.context.chunk_cache.set_capacity(_CACHE_BYTES)
    info = client.describe(parsed_link.array_id, metadata=True)
    with _show_progress_bar("Saving") as progress:
        saved_path = export_tensor(client, info, output_path, level, region, progress)
    print(saved_path)


@add_connection_options
def upload_image(
    connection: ConnectionArguments,
    file: Annotated[
        Path, Argument(metavar="FILE", help="An image in any format that the server reads.")
    ],
    link: Annotated[
        str,
        Argument(
            metavar="LINK",
            help="The destination: a server, for its scratch space; a tensor, for its source; "
            "or the new tensor, as SOURCE/@fields/NAME or IMAGE/@labels/NAME.",
        ),
    ],
    name: Annotated[
        str, Option("--name", help="The name of the new tensor; by default the file name.")
    ] = "",
    as_labels: Annotated[
        bool, Option("--labels", help="Upload as a label set of the image at LINK.")
    ] = False,
    image: Annotated[
        str | None, Option("--image", help="The image to upload, if FILE contains several.")
    ] = None,
    axes: Annotated[str, Option("--axes", help="The axis labels, such as zyx or t,well,y,x.")] = "",
    ttl_seconds: Annotated[
        int | None, Option("--ttl", help="Seconds until the server deletes the tensor.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Resume an unfinished upload.")] = False,
) -> None:
    """Upload a file, and print the new tensor's link."""
    from napari_biotensor.transfer.file_upload import upload_file

    parsed_link = parse_link(link)
    client = connection.create_client(parsed_link)
    with _show_progress_bar("Uploading") as progress:
        info = upload_file(
            client,
            file,
            parsed_link.array_id,
            name=name,
            as_labels=as_labels,
            image=image,
            dim_labels=_parse_axis_labels(axes),
            ttl_seconds=ttl_seconds,
            resume=resume,
            progress=progress,
            confirm=_confirm_upload,
        )
    print(info.link)


def _parse_axis_labels(text: str) -> list[str]:
    """Split `text` at commas or, if it has none, into characters."""
    labels = text.split(",") if "," in text else list(text.strip())
    return [label.strip() for label in labels]


def _confirm_upload(warning: str) -> bool:
    """Print `warning`, and ask for confirmation if standard input is a terminal."""
    print(warning, file=sys.stderr)
    return not sys.stdin.isatty() or typer.confirm("Upload anyway?", err=True)


@contextmanager
def _show_progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task_id = bar.add_task(title)

    def update_progress(completed: int, total: int) -> None:
        # Start at the first update, so that the bar does not overwrite a confirmation prompt.
        bar.start()
        bar.update(task_id, completed=completed, total=total)

    try:
        yield update_progress
    finally:
        if bar.live.is_started:
            bar.stop()
