"""Atomic replacement of private files."""

import os

from napari_biotensor.system.json_files import write_private_file


def test_file_is_replaced_once_a_reader_on_windows_has_closed_it(tmp_path, monkeypatch):
    write_private_file(tmp_path / "a", "old")

    def refuse_once(*_):
        monkeypatch.undo()
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse_once)
    write_private_file(tmp_path / "a", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "new"}
