"""Resolving a link to layer requests, including any prompts, downloads and pending uploads."""

from dataclasses import replace

from napari_biotensor import errors
from napari_biotensor.client.api import Client
from napari_biotensor.client.catalog.queries import SourceEntry, find_source
from napari_biotensor.client.formatting import format_bytes, format_upload_status
from napari_biotensor.client.tensor_info import TensorInfo, describe_tensor
from napari_biotensor.gui.controllers.services import PluginServices
from napari_biotensor.gui.tasks.task import Task
from napari_biotensor.layers.loading.layer_data import open_layers
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS
from napari_biotensor.layers.viewer import view_links
from napari_biotensor.local_server import LocalServer, ServedLocation
from napari_biotensor.protocol.array_ids import (
    LABELS_MARKER,
    get_field,
    get_short_name,
    get_source_id,
    is_label_set_id,
)
from napari_biotensor.protocol.links import Link, parse_link
from napari_biotensor.protocol.locations import is_store_url
from napari_biotensor.transfer import offline

_MIN_POLL_INTERVAL_SECONDS = 0.25
_MAX_POLL_INTERVAL_SECONDS = 5.0


def prepare_link(
    link: Link, services: PluginServices, task: Task | None = None, client: Client | None = None
) -> list[LayerRequest]:
    """Return the layer requests of `link`, from its offline copy if the server is unavailable.

    Without `task`, as in a script, neither prompt the user nor wait for a pending upload.
    """
    view_links.validate_view_link(link)
    link = link if client else services.local_server.renew_link(link)

    def fetch_info(client: Client) -> TensorInfo | None:
        """Return the tensor's description, or None if its source must be downloaded first."""
        try:
            info = client.describe(link.array_id, metadata=True, residency=task is not None)
            return _describe_plate(client, link, info) or info
        except errors.UnresolvedError:
            if task is None:
                raise
            return None

    try:
        if client:
            info = fetch_info(client)
        else:
            client, info = services.authenticator.connect_to_server(link, fetch_info, task)
    except errors.ServerUnavailableError:
        if copy := offline.find_copy(link):
            return _open_offline_copy(copy, link, services.local_server.get_client())
        raise
    if info and info.member_layout and info.member_layout.well_pitch and not link.options:
        link = link.with_array_id(info.array_id, open=WITH_LABELS)
    if task is None:
        assert info is not None
        return open_layers(client, info, link)
    if info is None:
        download_source(client, get_source_id(link.array_id), "This file", task)
        info = client.describe(link.array_id, metadata=True)
    elif info.is_resident is False and not _is_own_remote_store(link, services.local_server):
        task.ask_user(
            f"This image ({format_bytes(info.nbytes)}) is not stored on the server's own machine. "
            "Opening it makes the server download what you look at, or the whole file.",
            "Open",
        )
    if info.upload_status and info.upload_status.state == "PENDING":
        _wait_for_upload(client, info, task)
        info = client.describe(info.array_id, metadata=True)
    return open_layers(client, info, link)


def find_dataset(
    server: LocalServer, path: str, task: Task
) -> tuple[ServedLocation, SourceEntry | None]:
    """Serve `path`, and return it with the result of `LocalServer.find_dataset`."""
    served = server.serve_path(
        path, lambda count, _: task.report_progress(f"{task.title}: {count:,} found")
    )
    return served, server.find_dataset(served)


def download_source(client: Client, source_id: str, name: str, task: Task) -> SourceEntry:
    """Make the server download an unresolved source, after the user confirms."""
    task.ask_user(
        f"{name} is in the cloud. The server has to download it before it can be read.",
        "Download",
    )
    return client.resolve(
        source_id,
        lambda seconds, size: task.report_progress(
            f"Downloading {format_bytes(size) if size else 'the file'}: {seconds:.0f} s so far"
        ),
    )


def get_poll_interval(previous_interval: float, has_progressed: bool) -> float:
    """Return the seconds until the next poll of an upload's status, with adaptive backoff."""
    interval = previous_interval * (0.7 if has_progressed else 1.5)
    return min(max(interval, _MIN_POLL_INTERVAL_SECONDS), _MAX_POLL_INTERVAL_SECONDS)


def _describe_plate(client: Client, link: Link, first_image: TensorInfo) -> TensorInfo | None:
    """Return the entire plate, if `link` has only the source id of one."""
    if get_field(link.array_id) or "plate" not in first_image.metadata:
        return None
    source = find_source(client.connection, link.array_id)
    if source is None or source.plate is None:
        return None
    return client.describe(source.plate.array_id, metadata=True, residency=True)


def _is_own_remote_store(link: Link, server: LocalServer) -> bool:
    """Return whether `link` is to a store whose address the user has entered."""
    return server.owns_link(link) and is_store_url(
        server.locate_source(get_source_id(link.array_id))
    )


def _wait_for_upload(client: Client, info: TensorInfo, task: Task) -> None:
    status = info.upload_status
    interval = _MIN_POLL_INTERVAL_SECONDS
    while status and status.state == "PENDING":
        name = get_short_name(info.array_id)
        task.report_progress(
            f"Waiting for {name}: its upload is {format_upload_status(status)}",
            status.fraction,
        )
        task.sleep_unless_cancelled(interval)
        previous_status = status
        status = describe_tensor(client.connection, info.array_id, ["upload_status"]).upload_status
        interval = get_poll_interval(interval, status != previous_status)


def _open_offline_copy(copy: offline.OfflineCopy, link: Link, client: Client) -> list[LayerRequest]:
    """Return the layer requests of `link`, read from `copy` through the bundled server."""
    result = client.add_source(copy.directory)
    if result.failed:
        reason = next(iter(result.failed.values()))
        raise errors.ReadError(
            f"{link.server_url} does not answer, and its offline copy is damaged: {reason}"
        )
    array_id = (*result.added, *result.already_present)[0]
    if is_label_set_id(link.array_id):
        array_id += LABELS_MARKER + copy.label_sets[get_short_name(link.array_id)]
    # A label set can have a different name in the copy than on the server.
    options = tuple(
        (key, copy.label_sets.get(value, value) if key == "labels" else value)
        for key, value in link.options
    )
    requests = open_layers(
        client, client.describe(array_id, metadata=True), replace(link, options=options)
    )
    original_names = {directory: name for name, directory in copy.label_sets.items()}
    for request in requests:
        tensor = request.tensor
        original_id = parse_link(copy.link).array_id
        tensor.title = copy.title
        if is_label_set_id(tensor.info.array_id):
            tensor.title = original_names[get_short_name(tensor.info.array_id)]
            original_id += LABELS_MARKER + tensor.title
        tensor.original_link = str(link.with_array_id(original_id))
        tensor.copy_date = copy.date
    return requests
