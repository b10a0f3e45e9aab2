"""Fixtures that serve a directory of test files and query its catalog."""

import pytest

from napari_biotensor.formats.io.handle_pool import close_idle_handles
from tests.formats import helpers


@pytest.fixture(autouse=True)
def handle_pool_cleanup():
    yield
    close_idle_handles()


@pytest.fixture
def data_directory(tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    return directory


@pytest.fixture
def serve_images(start_server, data_directory):
    """Return a function that serves `data_directory` and returns one source's images by field."""
    return lambda name_prefix="": helpers.get_images(start_server(data_directory), name_prefix)


@pytest.fixture
def serve_image(start_server, data_directory):
    """Return a function that serves `data_directory` and returns its only image."""
    return lambda: helpers.get_single_image(start_server(data_directory))


@pytest.fixture
def get_source_error(start_server, data_directory):
    """Return a function that serves `data_directory` and returns one source's error message."""
    return lambda name_prefix="": helpers.get_source_error(
        start_server(data_directory), name_prefix
    )
