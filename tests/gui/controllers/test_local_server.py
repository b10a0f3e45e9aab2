"""Layers that read from the bundled server."""

from napari_biotensor.gui.controllers.services import get_default_services
from tests.support import servers


def test_layers_remain_readable_after_the_bundled_server_is_killed(window, gradient_stack):
    window.enter_address(gradient_stack)
    window.wait_for_layers(1)
    servers.kill_process(get_default_services().local_server.server.pid)
    window.viewer.dims.set_current_step(0, 2)
    assert window.get_color_at(30, 30) == [10 + 4 * 2] * 3
