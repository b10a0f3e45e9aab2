"""The loading state of each layer."""

from enum import Enum, auto
from weakref import WeakKeyDictionary, WeakSet

from napari.layers import Layer

from napari_biotensor.errors import BiotensorError


class LayerState(Enum):
    """Whether a layer can display its tensor."""

    # Hidden until its data and the view have been set up.
    LOADING = auto()
    READY = auto()
    # Hidden until a read succeeds again.
    FAILED = auto()
    # The tensor has changed or was removed. The layer stays as it is until it is reloaded.
    OUTDATED = auto()


class LayerStateTracker:
    """The owner of one viewer's layer states, and the only code that hides and shows layers.

    napari does not read a hidden layer, and shows no stale plane for it. GUI thread only.
    """

    def __init__(self) -> None:
        self._states: WeakKeyDictionary[Layer, LayerState] = WeakKeyDictionary()
        # Layers that are hidden because of their state, and not by the user.
        self._suspended_layers: WeakSet[Layer] = WeakSet()

    def get_state(self, layer: Layer) -> LayerState:
        return self._states.get(layer, LayerState.READY)

    def is_suspended(self, layer: Layer) -> bool:
        """Return whether the layer will be shown when it becomes READY."""
        return layer in self._suspended_layers

    def set_state(self, layer: Layer, state: LayerState) -> None:
        """Change the state. Pass LOADING or FAILED only for a layer that the user wants visible."""
        self._states[layer] = state
        if state in (LayerState.LOADING, LayerState.FAILED):
            self._suspended_layers.add(layer)
            layer.visible = False
        elif state is LayerState.READY and self.is_suspended(layer):
            self._suspended_layers.remove(layer)
            # This reads pixels, so it can raise, and change the state again.
            layer.visible = True

    def finish_loading(self) -> None:
        """Make every LOADING layer READY. The first read error is raised after the last layer."""
        errors = []
        for layer in list(self._states):
            if self.get_state(layer) is LayerState.LOADING:
                try:
                    self.set_state(layer, LayerState.READY)
                except BiotensorError as error:
                    errors.append(error)
        if errors:
            raise errors[0]
