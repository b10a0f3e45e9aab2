"""The `unattached` command."""

import json
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from napari_biotensor.cli.json_output import serialize_work
from napari_biotensor.cli.options import AsJson, ConnectionArguments, add_connection_options
from napari_biotensor.cli.tables import print_table
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.links import is_link, parse_link, parse_tensor_link

if TYPE_CHECKING:
    from napari_biotensor.client.api import Client


@add_connection_options
def manage_unattached_work(
    connection: ConnectionArguments,
    location: Annotated[
        str,
        Argument(
            metavar="[LINK|PATH]",
            help="A server; or, for your own work, a directory in which to look for its images.",
            show_default=False,
        ),
    ] = "",
    relink_id: Annotated[
        str, Option("--relink", metavar="ID", help="Attach this work to the image of --to.")
    ] = "",
    target: Annotated[
        str,
        Option("--to", help="The image: its array id, its link or, for your own work, its path."),
    ] = "",
    delete_id: Annotated[
        str, Option("--delete", metavar="ID", help="Permanently delete this work.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """List, relink or delete labels and annotations whose image is gone or replaced."""
    if bool(relink_id) != bool(target) or (relink_id and delete_id):
        raise InvalidRequestError("Pass either --relink together with --to, or --delete.")
    with ExitStack() as stack:
        if not is_link(location):
            from napari_biotensor.launcher import serve

            location = stack.enter_context(serve(*filter(None, [location]))).url
        client = connection.create_client(parse_link(location))
        if relink_id:
            client.relink_work(relink_id, _find_target_id(client, target))
        elif delete_id:
            client.delete_work(delete_id)
        else:
            _print_work(client, as_json=as_json)


def _find_target_id(client: "Client", target: str) -> str:
    if is_link(target):
        return parse_tensor_link(target).array_id
    if not os.path.exists(target):
        return target
    result = client.add_source(target)
    source_ids = [*result.added, *result.already_present]
    images = client.sources(source_ids[0])[0].images if len(source_ids) == 1 else ()
    if len(images) != 1:
        raise InvalidRequestError(f"--to={target} is not one readable image: pass its array id.")
    return images[0].array_id


def _print_work(client: "Client", *, as_json: bool) -> None:
    from napari_biotensor.client.formatting import format_work_content

    entries = client.list_unattached_work()
    if as_json:
        print(json.dumps(list(map(serialize_work, entries)), indent=1))
        return
    rows = [
        (
            work.image_id,
            work.status,
            work.source_url,
            format_work_content(work),
            " ".join(work.candidates),
        )
        for work in entries
    ]
    print_table([("ID", "STATUS", "LAST SEEN", "CONTENT", "CANDIDATES"), *rows])
