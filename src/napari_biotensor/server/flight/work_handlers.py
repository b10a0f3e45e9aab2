"""The actions that list, relink and delete unattached work."""

import json
from collections.abc import Iterator

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import extensions, wire_pb2
from napari_biotensor.server.discovery.watcher import RootWatcher
from napari_biotensor.server.flight.actions import ActionDefinition, ActionRequest
from napari_biotensor.server.flight.upload_handlers import check_writable
from napari_biotensor.server.identity.unattached import UnattachedWorkService
from napari_biotensor.server.tensors.resolver import TensorResolver


class WorkHandlers:
    """The actions, by wire name in `actions`."""

    def __init__(
        self,
        unattached: UnattachedWorkService,
        tensors: TensorResolver,
        watcher: RootWatcher,
        *,
        writable: bool,
    ) -> None:
        self._unattached = unattached
        self._tensors = tensors
        self._watcher = watcher
        self._writable = writable
        self.actions = {
            extensions.UNATTACHED_WORK: ActionDefinition(
                self._list_work, "List the uploads and annotations whose image is gone."
            ),
            extensions.RELINK_WORK: ActionDefinition(
                self._relink_work, "Attach unattached work to an image."
            ),
            extensions.DELETE_WORK: ActionDefinition(self._delete_work, "Delete unattached work."),
            "roi_prune": ActionDefinition(
                self._prune_rois, "List or delete the annotations of images that are long gone."
            ),
        }

    def _list_work(self, request: ActionRequest) -> Iterator[bytes]:
        self._watcher.wait_until_scanned()
        yield json.dumps({"entries": self._unattached.list_entries()}).encode()

    def _relink_work(self, request: ActionRequest) -> Iterator[bytes]:
        image_id, target_id = self._parse_change(request, "image_id", "target_id")
        self._unattached.relink_work(image_id, self._tensors.find_tensor(target_id).array_id)
        yield b"{}"

    def _delete_work(self, request: ActionRequest) -> Iterator[bytes]:
        (image_id,) = self._parse_change(request, "image_id")
        self._unattached.delete_work(image_id)
        yield b"{}"

    def _prune_rois(self, request: ActionRequest) -> Iterator[bytes]:
        arguments = wire_pb2.RoiPruneRequest.FromString(request.body)
        if arguments.unseen_days < 0:
            raise InvalidRequestError(
                f"unseen_days must not be negative; got {arguments.unseen_days}."
            )
        if arguments.apply:
            check_writable(writable=self._writable)
        self._watcher.wait_until_scanned()
        result = self._unattached.prune_rois(arguments.unseen_days, apply=arguments.apply)
        yield result.SerializeToString()

    def _parse_change(self, request: ActionRequest, *keys: str) -> list[str]:
        """Return the values of `keys`, once it is known which work is unattached."""
        check_writable(writable=self._writable)
        try:
            arguments = json.loads(request.body)
            values = [arguments[key] for key in keys]
        except (ValueError, LookupError, TypeError, RecursionError):
            values = [None]
        if not all(isinstance(value, str) for value in values):
            raise InvalidRequestError(
                f"The action expects a JSON object with the strings {', '.join(keys)}."
            )
        self._watcher.wait_until_scanned()
        return values
