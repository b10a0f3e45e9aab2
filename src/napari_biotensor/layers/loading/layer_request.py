"""A layer that is about to be added to a viewer."""

from dataclasses import dataclass, field
from typing import Any

from napari_biotensor.layers.loading.layer_binding import LayerBinding
from napari_biotensor.layers.loading.open_tensor import Contrast, OpenTensor
from napari_biotensor.protocol.links import Link


@dataclass(eq=False)
class LayerRequest:
    """A binding, and the settings that apply once, when its layer is inserted."""

    binding: LayerBinding
    # Layer arguments that replace the defaults.
    overrides: dict[str, Any] = field(default_factory=dict)
    # A link whose view is restored on this layer.
    view_link: Link | None = None
    # Whether the camera moves to this layer, if there is no `view_link`.
    focus_camera: bool = False

    @property
    def tensor(self) -> OpenTensor:
        return self.binding.tensor

    @property
    def channel(self) -> int:
        return self.binding.channel

    def set_contrast(self, limits: tuple[float, float], gamma: float) -> None:
        """Give the layer this contrast, which no sampled contrast replaces."""
        self.overrides |= {"contrast_limits": limits, "gamma": gamma}
        self.tensor.contrasts.setdefault(self.channel, Contrast(limits, limits))
