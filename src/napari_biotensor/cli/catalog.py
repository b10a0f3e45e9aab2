"""The `ls` and `info` commands."""

import json
import sys
from typing import Annotated

from typer import Argument, Option

from napari_biotensor.cli.json_output import serialize_entry, serialize_info
from napari_biotensor.cli.options import (
    AsJson,
    ConnectionArguments,
    ImageName,
    TensorLink,
    add_connection_options,
)
from napari_biotensor.cli.tables import print_table
from napari_biotensor.errors import NotFoundError
from napari_biotensor.protocol.array_ids import get_source_id
from napari_biotensor.protocol.links import parse_link


@add_connection_options
def list_tensors(
    connection: ConnectionArguments,
    link: Annotated[str, Argument(metavar="LINK", help="A link to a server or to one source.")],
    search: Annotated[
        str, Option("--search", help="List only the tensors that match all these words.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """List a server's tensors, and the files that it cannot read."""
    from napari_biotensor.client.catalog.search import search_catalog
    from napari_biotensor.client.formatting import (
        format_bytes,
        format_shape,
        format_unresolved_reason,
    )

    parsed_link = parse_link(link)
    client = connection.create_client(parsed_link)
    source_id = get_source_id(parsed_link.array_id)
    matches = search_catalog(client.connection, search, source_id=source_id)
    if parsed_link.array_id and not matches:
        raise NotFoundError(f"{parsed_link.server_url} has no source {source_id!r}.")
    tensors = [tensor for match in matches for tensor in match.tensors]
    unresolved_sources = [match.source for match in matches if match.source.unresolved_reason]
    if as_json:
        entries = [
            serialize_entry(tensor, str(parsed_link.with_array_id(tensor.array_id)))
            for tensor in tensors
        ]
        print(json.dumps(entries, indent=1))
    else:
        rows = [
            (
                tensor.name,
                format_shape(tensor.dim_labels, tensor.shape),
                str(tensor.dtype),
                format_bytes(tensor.nbytes),
                tensor.array_id,
            )
            for tensor in tensors
        ]
        print_table([("NAME", "AXES", "DTYPE", "SIZE", "ID"), *rows])
    for source in unresolved_sources:
        print(f"{source.url}: {format_unresolved_reason(source)}", file=sys.stderr)


@add_connection_options
def show_info(
    connection: ConnectionArguments,
    link: TensorLink,
    image: ImageName = None,
    as_json: AsJson = False,
) -> None:
    """Print a tensor's shape, dtype, calibration, levels and status."""
    from napari_biotensor.client.formatting import format_properties, format_status
    from napari_biotensor.opening import resolve_tensor_link

    parsed_link = resolve_tensor_link(link, image)
    client = connection.create_client(parsed_link)
    info = client.describe(parsed_link.array_id, metadata=True, residency=True)
    if as_json:
        print(json.dumps(serialize_info(info), indent=1))
        return
    properties = {"Link": [info.link], **format_properties(info), **format_status(info)}
    print_table(
        (name if index == 0 else "", line)
        for name, lines in properties.items()
        for index, line in enumerate(lines)
    )
