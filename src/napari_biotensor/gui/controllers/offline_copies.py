"""Creating offline copies, and notifications about them."""

from functools import partial

from napari_biotensor.client.api import Client
from napari_biotensor.gui.controllers.authentication import Authenticator
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Task, format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.open_tensor import OpenTensor
from napari_biotensor.protocol.links import Link, parse_link
from napari_biotensor.transfer import offline
from napari_biotensor.transfer.offline import Freshness, OfflineCopy


class OfflineCopyController:
    """The offline copy workflows of one viewer."""

    def __init__(
        self, authenticator: Authenticator, notifications: NotificationCenter, runner: TaskRunner
    ) -> None:
        self._authenticator = authenticator
        self._notifications = notifications
        self._runner = runner

    def start_copy(
        self, link: Link, title: str, client: Client | None = None, *, confirm: bool = True
    ) -> None:
        """Create, resume or update the copy of `link`. With `confirm`, show its size first."""
        key = ("copy", str(link))

        def create_copy(task: Task) -> OfflineCopy:
            describe = partial(offline.describe_originals, array_id=link.array_id)
            if client:
                connected_client, tensors = client, describe(client)
            else:
                connected_client, tensors = self._authenticator.connect_to_server(
                    link, describe, task
                )
            if confirm:
                task.ask_user(offline.format_disk_usage(title, tensors), "Copy")
            return offline.create_copy(connected_client, tensors, task.report_bytes)

        def on_success(copy: OfflineCopy) -> None:
            text = f"{copy.title} is kept offline: its link now opens without its server."
            self._notifications.show_confirmation(key, text)

        self._notifications.start_task(f"Copying {title}", create_copy, on_success, key=key)

    def report_copy_status(self, link: Link, tensor: OpenTensor) -> None:
        """Notify the user if `link` opened an offline copy, or has one that may be outdated."""
        if tensor.original_link:
            self._notifications.show_message(
                ("copy", tensor.original_link),
                f"{link.address} does not answer. This is your offline copy of {tensor.title}, "
                f"made on {tensor.copy_date}.",
            )
        else:
            self._runner.run_request(
                ("copy", link),
                partial(_check_copy, tensor.client, link),
                partial(self._report_freshness, tensor),
                format_error,
            )

    def _report_freshness(
        self, tensor: OpenTensor, status: tuple[OfflineCopy, Freshness] | None
    ) -> None:
        if status is None or status[1] == "current":
            return
        copy, freshness = status
        update_copy = partial(
            self.start_copy, parse_link(copy.link), copy.title, tensor.client, confirm=False
        )
        self._notifications.show_message(
            ("copy", tensor.image.link),
            f"Your offline copy of {copy.title}, made on {copy.date}: "
            f"{offline.FRESHNESS_TEXTS[freshness]}.",
            buttons={"Update it": update_copy},
        )


def _check_copy(client: Client, link: Link) -> tuple[OfflineCopy, Freshness] | None:
    copy = offline.find_copy(link)
    if copy is None:
        return None
    freshness = copy.get_freshness(offline.describe_originals(client, link.array_id))
    if freshness == "current":
        offline.update_annotations(copy, client)
    return copy, freshness
