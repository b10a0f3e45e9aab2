"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from napari_biotensor.protocol.credentials import read_token
from napari_biotensor.protocol.links import Link

if TYPE_CHECKING:
    from napari_biotensor.client.api import Client

TensorLink = Annotated[
    str,
    Argument(
        metavar="LINK",
        help="A link such as grpc://host:port/array_id, a file, or the URL of an OME-Zarr store.",
        show_default=False,
    ),
]
ImageName = Annotated[
    str | None, Option("--image", help="The name or index of the image, if the file has several.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


@dataclass(frozen=True)
class ConnectionArguments:
    """The options of every command that connects to a server."""

    token_file: Annotated[
        Path | None, Option("--token-file", help="A file that contains the server's token.")
    ] = None
    tls_ca: Annotated[
        Path | None, Option("--tls-ca", help="A PEM file of the certificate authority to trust.")
    ] = None
    tls_fingerprint: Annotated[
        str | None,
        Option("--tls-fingerprint", help="The SHA-256 fingerprint of the server's certificate."),
    ] = None
    allow_plaintext: Annotated[
        bool, Option("--allow-plaintext", help="Send the token even without TLS.")
    ] = False

    def create_client(self, link: Link) -> "Client":
        """Connect to the server of `link`."""
        from napari_biotensor.client.connecting import create_client

        return create_client(
            link,
            read_token(self.token_file) if self.token_file else None,
            tls_ca=self.tls_ca,
            tls_fingerprint=self.tls_fingerprint,
            allow_plaintext=self.allow_plaintext,
        )


def add_connection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Present a command's first parameter, a `ConnectionArguments`, to Typer as its options."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {field.name: arguments.pop(field.name) for field in fields(ConnectionArguments)}
        command(ConnectionArguments(**values), **arguments)

    _, *parameters = inspect.signature(command).parameters.values()
    parameters += inspect.signature(ConnectionArguments).parameters.values()
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
