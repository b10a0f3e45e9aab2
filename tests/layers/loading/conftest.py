"""Fixtures that open in-memory arrays through the mock upstream server."""

import pytest

from tests.support.upstream import UpstreamServer


@pytest.fixture
def upstream():
    with UpstreamServer() as server:
        yield server


@pytest.fixture
def open_array(viewer, upstream):
    """A function that serves an array, opens it, and returns the layers."""

    def serve_and_open(pixels, axes, **properties):
        link = upstream.add_tensor("a", pixels, axes, **properties)
        return viewer.open(link, plugin="napari-biotensor")

    return serve_and_open
