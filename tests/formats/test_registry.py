"""Tests for opening datasets through the format registry."""

import sys

from tests.formats.factories import volumes
from tests.support.images import make_noise


def test_missing_library_error_names_pip_command(data_directory, get_source_error, monkeypatch):
    volumes.write_mrc(data_directory / "a.mrc", make_noise((4, 9, 7)))
    for name in [name for name in sys.modules if name.startswith("mrcfile")]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "napari_biotensor.formats.readers.mrc", raising=False)
    assert "pip install mrcfile" in get_source_error()


def test_recognized_format_without_a_reader_is_listed_with_its_name(
    data_directory, get_source_error
):
    (data_directory / "slide.MRXS").write_bytes(b"content")
    assert "3DHISTECH MIRAX format, which is not supported" in get_source_error()
