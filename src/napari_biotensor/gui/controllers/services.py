"""The state that all viewers of a process share."""

from dataclasses import dataclass
from functools import cache

from napari_biotensor.gui.controllers.authentication import Authenticator
from napari_biotensor.local_server import LocalServer, get_local_server


@dataclass(frozen=True)
class PluginServices:
    """The bundled server, and the credentials that the user has entered."""

    local_server: LocalServer
    authenticator: Authenticator


@cache
def get_default_services() -> PluginServices:
    """Return the process-wide services."""
    return PluginServices(get_local_server(), Authenticator())
