"""Opening links as layers, and reloading layers, in background tasks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import cast
from weakref import ref

from napari import Viewer
from napari.layers import Image

from napari_biotensor.client.api import Client
from napari_biotensor.gui.controllers.layer_inserter import LayerInserter
from napari_biotensor.gui.controllers.link_opening import prepare_link
from napari_biotensor.gui.controllers.offline_copies import OfflineCopyController
from napari_biotensor.gui.controllers.services import PluginServices
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Task
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.layer_binding import (
    LayerBinding,
    PixelLayer,
    list_bound_layers,
)
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import AS_LABELS, AS_RGB, OpenTensor
from napari_biotensor.layers.viewer.camera import fit_camera_to_layers, request_camera_focus
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.layers.viewer.user_transform import copy_changed_transform
from napari_biotensor.protocol.array_ids import get_short_name
from napari_biotensor.protocol.links import Link, parse_link

# Kept across a reload, unless the dtype has changed.
_DISPLAY_ATTRIBUTES = ("opacity", "blending", "colormap", "contrast_limits", "gamma", "contour")


@dataclass
class _Batch:
    """Images that are opened together."""

    key: object = None
    last_task: Task | None = None
    # The first layer of each image.
    layers: list[ref[PixelLayer]] = field(default_factory=list)


class LayerOpener:
    """Adds layers to one viewer."""

    def __init__(
        self,
        viewer: Viewer,
        services: PluginServices,
        notifications: NotificationCenter,
        offline_copies: OfflineCopyController,
        runner: TaskRunner,
    ) -> None:
        self._viewer = viewer
        self._layer_manager = get_layer_manager(viewer)
        self._services = services
        self._notifications = notifications
        self._offline_copies = offline_copies
        self._inserter = LayerInserter(viewer, runner)
        self._batch = _Batch()

    def open_link(
        self,
        link: Link,
        client: Client | None = None,
        name: str = "",
        on_opened: Callable[[OpenTensor], object] | None = None,
        *,
        batch_key: object = None,
    ) -> Task:
        """Start a task that adds the layers of `link`. `name` is shown with its progress.

        Consecutive calls with one `batch_key` add their layers in order, and frame them together.
        """
        name = name or get_short_name(link.array_id) or "the image"
        prepare = partial(prepare_link, link, self._services, client=client)
        return self.start_opening(name, prepare, on_opened, key=link, batch_key=batch_key)

    def ensure_layer(
        self, link: Link, client: Client, on_ready: Callable[[PixelLayer], object]
    ) -> None:
        """Call `on_ready` with the first layer of `link`, which is opened if it has none."""

        def call_with_layer(array_link: str) -> bool:
            for layer, binding in list_bound_layers(self._viewer):
                if binding.tensor.info.link == array_link:
                    on_ready(layer)
                    return True
            return False

        if not call_with_layer(str(link)):
            # The tensor has another link if its offline copy is opened.
            self.open_link(link, client, on_opened=lambda tensor: call_with_layer(tensor.info.link))

    def start_opening(
        self,
        name: str,
        prepare: Callable[[Task], list[LayerRequest]],
        on_opened: Callable[[OpenTensor], object] | None = None,
        *,
        key: Hashable,
        batch_key: object = None,
    ) -> Task:
        """Start a task that adds the layers that `prepare` requests, which may be none."""
        if batch_key is None or batch_key is not self._batch.key:
            self._batch = _Batch(batch_key)
        batch, previous_task = self._batch, self._batch.last_task

        def prepare_requests(task: Task) -> list[LayerRequest]:
            if requests := prepare(task):
                request_camera_focus(requests)
            if previous_task:
                previous_task.wait_until_idle()
            return requests

        def add_layers(requests: list[LayerRequest]) -> None:
            if requests:
                self._inserter.start_insertion(requests, partial(on_added, requests[0].tensor))

        def on_added(tensor: OpenTensor, first_layer: PixelLayer) -> None:
            batch.layers.append(ref(first_layer))
            layers = [layer for entry in batch.layers if (layer := entry()) in self._viewer.layers]
            if len(layers) > 1:
                fit_camera_to_layers(self._viewer, cast("list[PixelLayer]", layers))
            if isinstance(key, Link):
                self._offline_copies.report_copy_status(key, tensor)
            if on_opened:
                on_opened(tensor)

        batch.last_task = self._notifications.start_task(
            f"Opening {name}", prepare_requests, add_layers, key=key
        )
        return batch.last_task

    def replace_image(
        self, client: Client, array_id: str, name: str, *, keep_contrast: bool
    ) -> None:
        """Open an image in place of the topmost one of `client`. The user's own layers stay."""

        def replace_layers(requests: list[LayerRequest]) -> None:
            self._inserter.finish_insertion()
            bound_layers = [
                (layer, binding)
                for layer, binding in list_bound_layers(self._viewer)
                if binding.tensor.client.url == client.url
            ]
            for layer, binding in bound_layers:
                if binding.tensor.image.link == bound_layers[-1][1].tensor.image.link:
                    if keep_contrast and isinstance(layer, Image):
                        _copy_contrast(layer, binding, requests)
                    self._viewer.layers.remove(layer)
            request_camera_focus(requests)
            self._inserter.start_insertion(requests, lambda _: None)

        link = client.connection.link.with_array_id(array_id)
        prepare = partial(prepare_link, link, self._services, client=client)
        self._notifications.start_task(f"Opening {name}", prepare, replace_layers, key=self)

    def reload_tensor(self, tensor: OpenTensor) -> None:
        """Replace the layers of `tensor` with layers of its current content."""
        link = parse_link(tensor.info.link)
        if tensor.is_labels:
            link = link.with_array_id(link.array_id, open=AS_LABELS)
        elif tensor.is_rgb_view:
            link = link.with_array_id(link.array_id, open=AS_RGB)
        self._notifications.start_task(
            f"Reloading {tensor.title}",
            partial(prepare_link, link, self._services, client=tensor.client),
            partial(self._replace_layers, tensor),
            key=tensor,
        )

    def _replace_layers(self, old_tensor: OpenTensor, requests: list[LayerRequest]) -> None:
        """Create new layers, because the axes can differ, with the old order and display."""
        self._inserter.finish_insertion()
        layers, states = self._viewer.layers, self._layer_manager.states
        channel_by_layer = {
            layer: binding.channel
            for layer, binding in list_bound_layers(self._viewer)
            if binding.tensor is old_tensor
        }
        new_tensor = requests[0].tensor
        if new_tensor.channel_count == old_tensor.channel_count:
            requests = [
                LayerRequest(LayerBinding(new_tensor, channel))
                for channel in channel_by_layer.values()
            ]
        visible_channels = {
            channel
            for layer, channel in channel_by_layer.items()
            if layer.visible or states.is_suspended(layer)
        }
        for request in requests:
            request.overrides = {"visible": request.channel in visible_channels}
        pairs = list(zip(channel_by_layer, self._layer_manager.add_layers(requests), strict=False))
        for old_layer, new_layer in pairs:
            layers.move(layers.index(new_layer), layers.index(old_layer))
        for old_layer in channel_by_layer:
            layers.remove(old_layer)
        for old_layer, new_layer in pairs:
            new_layer.name = old_layer.name
            copy_changed_transform(old_layer, new_layer)
            for name in _DISPLAY_ATTRIBUTES:
                if hasattr(old_layer, name) and new_layer.dtype == old_layer.dtype:
                    setattr(new_layer, name, getattr(old_layer, name))


def _copy_contrast(layer: Image, binding: LayerBinding, requests: list[LayerRequest]) -> None:
    """Give the request for the same channel the contrast of `layer`, if the images are alike."""
    old, new = binding.tensor, requests[0].tensor
    if (old.channel_count, old.info.dtype) == (new.channel_count, new.info.dtype):
        low, high = layer.contrast_limits
        requests[binding.channel].set_contrast((low, high), layer.gamma)
        requests[binding.channel].overrides["visible"] = layer.visible
