"""Validation of the server's settings."""

import pytest

import napari_biotensor as bt
from napari_biotensor.server.settings import ServerSettings


def test_non_loopback_host_requires_token(tmp_path):
    with pytest.raises(bt.InvalidRequestError, match="--no-token"):
        ServerSettings((), tmp_path, host="0.0.0.0")
