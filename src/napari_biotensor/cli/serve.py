"""The `serve` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol.links import DEFAULT_PORT, is_loopback
from napari_biotensor.protocol.locations import LOCATIONS_VARIABLE, add_s3_options


def serve_paths(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="PATH...",
            help="Files, directories, or http(s):// and s3:// URLs of OME-Zarr stores.",
        ),
    ] = None,
    host: Annotated[
        str,
        Option("--host", help="The address to listen on; 0.0.0.0 serves other machines, over TLS."),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option("--port", min=0, max=65535, help="The port to listen on; 0 selects a free port."),
    ] = DEFAULT_PORT,
    writable: Annotated[bool, Option("--writable", help="Accept uploads.")] = False,
    allow_add: Annotated[
        bool, Option("--allow-add", help="Let clients on this machine add other paths.")
    ] = False,
    copy_personal_work: Annotated[
        bool,
        Option(
            "--copy-personal-work",
            help="Copy your own labels and annotations on these images into the share.",
        ),
    ] = False,
    state_dir: Annotated[
        Path | None,
        Option(
            "--state-dir", help="The directory for uploads, annotations, token and certificate."
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        Option("--token-file", help="The file that contains the token; created if missing."),
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Disable authentication; loopback only.")
    ] = False,
    tls_cert: Annotated[
        Path | None, Option("--tls-cert", help="A PEM file of the certificate chain to use.")
    ] = None,
    tls_key: Annotated[
        Path | None,
        Option("--tls-key", help="A PEM file of the private key, if it is not in --tls-cert."),
    ] = None,
    s3_profile: Annotated[
        str, Option("--s3-profile", help="An AWS profile; without one, S3 is anonymous.")
    ] = "",
    s3_region: Annotated[
        str, Option("--s3-region", envvar="AWS_REGION", help="The region of the S3 buckets.")
    ] = "",
    s3_endpoint: Annotated[
        str,
        Option(
            "--s3-endpoint", envvar="AWS_ENDPOINT_URL", help="The URL of an S3-compatible service."
        ),
    ] = "",
    personal: Annotated[bool, Option("--personal", hidden=True)] = False,
    exit_with_parent: Annotated[bool, Option("--exit-with-parent", hidden=True)] = False,
    added_roots_file: Annotated[Path | None, Option("--added-roots-file", hidden=True)] = None,
    locations_json: Annotated[str, Option(envvar=LOCATIONS_VARIABLE, hidden=True)] = "[]",
) -> None:
    """Serve images. The first line of output is the server's URL."""
    paths = paths or json.loads(locations_json)
    if no_token and token_file:
        raise InvalidRequestError(
            f"--token-file and --no-token are mutually exclusive; got --token-file={token_file}."
        )
    if tls_key and not tls_cert:
        raise InvalidRequestError(f"--tls-key requires --tls-cert; got only --tls-key={tls_key}.")
    if not (paths or personal or writable or allow_add):
        raise InvalidRequestError(
            "At least one PATH is required, unless --writable or --allow-add is set."
        )
    from napari_biotensor.system.allocator import configure_malloc

    configure_malloc()
    from napari_biotensor.server import state_directories
    from napari_biotensor.server.flight import auth
    from napari_biotensor.server.process import (
        check_locations_shareable,
        load_default_token,
        run_server,
    )
    from napari_biotensor.server.settings import ServerSettings

    locations = tuple(
        add_s3_options(path, profile=s3_profile, region=s3_region, endpoint=s3_endpoint)
        for path in paths
    )
    personal_directory = state_directories.get_personal_directory()
    if state_dir:
        state_directory = state_dir.expanduser().resolve()
    elif personal:
        state_directory = personal_directory
    else:
        state_directory = state_directories.get_shared_directory(locations)
    host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]").lower()
    if not is_loopback(host) and _is_same_directory(state_directory, personal_directory):
        raise InvalidRequestError(
            f"--state-dir={state_directory} is the personal store, which cannot be served on "
            f"--host={host}: use another --state-dir."
        )
    if not personal:
        check_locations_shareable(locations)
    token = None
    if token_file:
        token_file = token_file.expanduser()
        token = auth.load_or_create_token(token_file)
    elif not no_token:
        token, token_file = load_default_token(state_directory, personal=personal)
    settings = ServerSettings(
        locations,
        state_directory,
        host,
        port,
        token,
        writable or personal,
        allow_add or personal,
        (tls_cert.expanduser(), (tls_key or tls_cert).expanduser()) if tls_cert else None,
        added_roots_file,
        copy_personal_work,
        personal,
    )
    run_server(settings, token_file, exit_with_parent=personal or exit_with_parent)


def _is_same_directory(first: Path, second: Path) -> bool:
    """Compare by identity, because a file system may ignore the case of a name."""
    return first.samefile(second) if first.exists() and second.exists() else first == second
