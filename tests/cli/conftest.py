"""Fixtures for the tests of the command line."""

import pytest
from typer.testing import CliRunner

from napari_biotensor.cli import app
from tests.support import images


@pytest.fixture
def run_command():
    """A function that runs a command in this process, asserts success, and returns its stdout."""

    def invoke_app(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    return invoke_app


@pytest.fixture
def pixels():
    """The CZYX pixels of `image_path`."""
    return images.make_noise((2, 3, 1200, 1100))


@pytest.fixture
def image_path(tmp_path, pixels):
    """A calibrated OME-TIFF with named channels."""
    (tmp_path / "data").mkdir()
    path = tmp_path / "data/[b]a.ome.tif"
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    return images.write_ome_tiff(path, pixels, "CZYX", Channel={"Name": ["DNA", "Actin"]}, **sizes)


@pytest.fixture
def server(start_server, image_path):
    """A writable server for the directory of `image_path`."""
    return start_server(image_path.parent, writable=True)
