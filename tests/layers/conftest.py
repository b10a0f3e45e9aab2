"""Fixtures that open tensors in a viewer without a window."""

import pytest
from napari.components import ViewerModel


@pytest.fixture
def viewer(plugin):
    return ViewerModel()


@pytest.fixture
def open_path(viewer, start_server):
    """A function that serves a path, opens its first tensor, and returns the layers."""

    def open_first_tensor(path, query="", **layer_arguments):
        link = start_server(path, writable=True).get_link().rstrip("#")
        return viewer.open(link + query, plugin="napari-biotensor", **layer_arguments)

    return open_first_tensor
