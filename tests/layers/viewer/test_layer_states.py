"""State transitions, and the visibility changes that they cause."""

import numpy as np
from napari.layers import Image

from napari_biotensor.layers.viewer.layer_states import LayerState, LayerStateTracker


def test_only_layers_that_the_tracker_hid_are_shown_again():
    states = LayerStateTracker()
    loading, failed, user_hidden = (Image(np.ones((2, 2))) for _ in range(3))
    user_hidden.visible = False
    states.set_state(loading, LayerState.LOADING)
    states.set_state(failed, LayerState.FAILED)
    assert not loading.visible and not failed.visible

    states.finish_loading()
    states.set_state(user_hidden, LayerState.READY)
    assert [loading.visible, failed.visible, user_hidden.visible] == [True, False, False]
    assert states.get_state(loading) is LayerState.READY

    states.set_state(failed, LayerState.OUTDATED)
    assert states.is_suspended(failed) and not failed.visible
